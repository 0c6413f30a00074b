"""Between AnnData and arrays: the one input check, cell reader, gene matcher, truth reader and result store."""
