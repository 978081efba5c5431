from extender.cli import main

main(prog_name="extender")
