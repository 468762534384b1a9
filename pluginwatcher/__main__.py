from pluginwatcher.cli import main

main(prog_name="pluginwatcher")
