from facebench.cli.main import program

program()
