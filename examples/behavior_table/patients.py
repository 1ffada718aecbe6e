"""The diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004), which scikit-learn ships."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

rows, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
train_rows, held_out_rows, train_progression, _ = train_test_split(rows, progression, random_state=0)
