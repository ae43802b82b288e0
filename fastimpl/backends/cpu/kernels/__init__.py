"""Hot loops. Each module is compiled once per instruction set, into a folder of that name."""
