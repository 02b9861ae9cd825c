from interlock.services.cli.main import main

main()
