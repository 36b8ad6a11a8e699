from mj.cli.main import main

main()
