from facebench.cli.main import main

main()
