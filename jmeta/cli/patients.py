"""The data of `jmeta example`: a clinical table, drawn from invented distributions and exported in two ways."""

import numpy as np
import polars as pl

LABEL = "outcome"
OLD_ROW_COUNT = 1500
NEW_ROW_COUNT = 300
CHOLESTEROL_MG_PER_MMOL = 38.67  # From mmol/L to mg/dL.
GLUCOSE_MG_PER_MMOL = 18.016
KILOGRAMS_PER_POUND = 0.45359237


def generate_exports() -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the old and the new export, of different patients. Both have the column `LABEL`."""
    rng = np.random.default_rng(0)
    old = _generate_patients(OLD_ROW_COUNT, rng).with_row_index("patient_id", offset=10_001)
    new = _generate_patients(NEW_ROW_COUNT, rng).select(
        pl.Series("Record ID", [f"R-{number:04}" for number in range(1, NEW_ROW_COUNT + 1)]),
        pl.col("sex").replace({"female": "F", "male": "M"}).alias("Gender"),
        pl.col("age").alias("Age (years)"),
        ((pl.col("temp_f") - 32) / 1.8).round(1).alias("Temperature (°C)"),
        pl.col("heart_rate").alias("Pulse"),
        (pl.col("weight_lb") * KILOGRAMS_PER_POUND).round(1).alias("Weight (kg)"),
        (pl.col("glucose") / GLUCOSE_MG_PER_MMOL).round(1).alias("Blood sugar (mmol/L)"),
        (pl.col("chol") / CHOLESTEROL_MG_PER_MMOL).round(2).alias("Cholesterol (mmol/L)"),
        pl.col("smoker").replace_strict({0: "no", 1: "yes"}).alias("Tobacco"),
        pl.col("arrival").replace_strict({"walk-in": 2, "referral": 3, "ambulance": 1}).alias("Route"),
        pl.Series("Ward", rng.choice(["North", "East", "South", "West"], NEW_ROW_COUNT)),
        LABEL,
    )
    return old, new


def _generate_patients(row_count: int, rng: np.random.Generator) -> pl.DataFrame:
    """Draw rows in which a latent severity drives the vital signs and, with age and smoking, the outcome."""

    def draw_noise(scale: float) -> np.ndarray:
        return rng.normal(0, scale, row_count)

    age = (18 + 75 * rng.beta(3, 2.2, row_count)).round()
    is_male = rng.random(row_count) < 0.56
    is_smoker = rng.random(row_count) < 0.15 + 0.12 * is_male
    severity = rng.gamma(1.5, 1, row_count)
    weight = rng.lognormal(5.02 + 0.17 * is_male, 0.16)
    risk = 1.6 * severity + 0.04 * age + 0.8 * is_smoker + draw_noise(0.4)
    return pl.DataFrame(
        {
            "age": age.astype(int),
            "sex": np.where(is_male, "male", "female"),
            "weight_lb": weight.round().astype(int),
            "temp_f": (97.9 + 0.9 * severity + draw_noise(0.35)).round(1),
            "heart_rate": (68 + 9 * severity + 5 * is_smoker + draw_noise(8)).round().astype(int),
            "systolic_bp": (104 + 0.45 * age + draw_noise(13)).round().astype(int),
            "chol": (160 + 0.7 * age + draw_noise(30)).round().astype(int),
            "glucose": (62 + rng.lognormal(3.5 + 0.005 * (weight - 165), 0.5)).round().astype(int),
            "smoker": is_smoker.astype(int),
            "arrival": np.array(["walk-in", "referral", "ambulance"])[
                np.digitize(severity + draw_noise(1), [1.7, 3.3])
            ],
            LABEL: np.where(risk > 5.4, "admitted", "discharged"),
        }
    )
