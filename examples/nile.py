"""The Nile's yearly flow at Aswan, 1871 to 1970 (Cobb, 1978), as a drifting level seen in noise."""

import dagmm

if __name__ == "__main__":
    data = dagmm.datasets.nile()
    model = dagmm.zoo.local_level("volume").fit(data)
    print(model.summary(data))

    level = model.smooth(data).to_frame()
    print(level.loc[["1871", "1898", "1970"]].round(1))
    print("the level fell fastest in", level["x.mean"].diff().idxmin())

    low, high = model.forecast(data, 5)["o"].quantile([0.05, 0.95])
    print(f"1975: between {low[-1]:.0f} and {high[-1]:.0f}, with probability 0.9")
