import numpy as np

divergence: np.ufunc
upper_limit: np.ufunc
