"""One module for each subcommand, with `main(parser, arguments)`. Each imports torch only after parsing."""
