"""Each module packs the cases of one family into one program, in `add_cases`."""
