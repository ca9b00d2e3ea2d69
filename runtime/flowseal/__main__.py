from flowseal.cli import main

main()
