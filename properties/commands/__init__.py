"""The subcommands of `lockstep`. Each module's `register` adds its own to the parser."""
