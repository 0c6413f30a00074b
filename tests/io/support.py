import pandas as pd

CLEAN = "gene,a,b,c\nCD3E,1200,3.5,0\nLYZ,7,2500.25,3\nACTB,15,0.125,9\n"


EXPECTED = pd.DataFrame([[1200, 7, 15], [3.5, 2500.25, 0.125], [0, 3, 9]], list("abc"), ["CD3E", "LYZ", "ACTB"])


GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def as_dict(adata):
    return adata.to_df().T.to_dict("list")
