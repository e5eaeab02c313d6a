from tfadv.cli.main import main

main()
