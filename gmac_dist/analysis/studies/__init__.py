"""`gmac study`: the GMAC paper's small studies, run on this package's own code."""
