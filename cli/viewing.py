from runreel.cli.options import Commands


def register(commands: Commands) -> None:
    pass
