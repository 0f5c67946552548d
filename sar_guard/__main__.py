from sar_guard.cli import main

main()
