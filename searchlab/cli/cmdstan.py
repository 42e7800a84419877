"""`searchlab install-cmdstan`."""

from searchlab.cli.output import JsonFlag, get_console, print_json, print_message
from searchlab.provenance.built_ins import list_stan_files


def install_cmdstan(json: JsonFlag = False) -> None:
    """Install CmdStan for the VAE's mixture, and compile its Stan program. Does nothing if both are present."""
    from searchlab import cmdstan

    print_message("Preparing CmdStan. The first time takes a minute or more.")
    installation = cmdstan.install_cmdstan()
    for stan_file in list_stan_files():
        cmdstan.build_executable(stan_file)
    if json:
        print_json({"version": installation.version, "path": str(installation.path)})
    else:
        get_console().print(f"CmdStan {installation.version} is ready in {installation.path}")
