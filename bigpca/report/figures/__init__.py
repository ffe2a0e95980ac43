"""Each figure, drawn on axes that the caller owns. The page and `bigpca.plots` share them."""
