"""The video task: phase recognition and tool presence."""
