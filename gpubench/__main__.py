from gpubench.cli.main import main

main()
