"""FiDEL ensembles: several scores in, one probability out."""
