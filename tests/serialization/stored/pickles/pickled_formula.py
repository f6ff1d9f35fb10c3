"""The formula of FormulaBoost.pickle, which refers to this module and function by name."""


def saturation(theta, x):
    return theta[0] * x / (theta[1] + x)
