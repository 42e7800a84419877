from searchlab.cli.main import main

main()
