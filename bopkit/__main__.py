from bopkit.cli.main import main

main()
