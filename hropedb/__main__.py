from hropedb.cli import main

main()
