from fakeplugin.cli import main

main(prog_name="fakeplugin")
