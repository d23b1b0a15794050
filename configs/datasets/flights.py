"""The ten makers whose planes arrive latest.

python configs/datasets/flights.py configs/data/flights.csv configs/data/planes.csv
"""

import os
import sys

import howdah


def worst_makers(flights_path, planes_path):
    flights = howdah.read(
        flights_path, select=["tailnum", "delay"], types={"delay": "int"}, null=["NA"]
    )
    planes = howdah.read(planes_path, select=["tailnum", "maker"])
    return (
        flights.join(planes, on="tailnum")
        .aggregate({"delay": "mean"}, group_by=["maker"])
        .top(10, key=lambda row: row["delay"])
    )


if __name__ == "__main__":
    for row in worst_makers(*sys.argv[1:]).collect():
        print(f"{row['maker']}\t{row['delay']:.2f}")
else:  # For `howdah stress` and `howdah debug`.
    data = os.path.join(os.path.dirname(__file__), "../data")
    pipeline = worst_makers(f"{data}/flights.csv", f"{data}/planes.csv")
