"""Awkward studies in which the groups do not differ, on edges that are independent."""

import numpy as np
import pandas as pd

TERM = "group=patient,control"


def people(random, count=120, sites=4):
    """Patients are older, and their share of a site runs from 20% to 80%."""
    site, age = np.arange(count) % sites, random.uniform(-1, 1, count)
    odds = np.linspace(-1.6, 1.6, sites)[site] + 2 * age + random.logistic(size=count)
    return pd.DataFrame(
        {
            "participant_id": np.arange(count),
            "family": np.arange(count),
            "site": site,
            "age": 40 + 10 * age + 3 * site,
            "sex": random.choice(["F", "M"], count),
            "group": np.where(odds > 0, "patient", "control"),
        }
    )


def repeated(scans, counts):
    return scans.loc[scans.index.repeat(counts)].reset_index(drop=True)


def in_sessions(scans):
    return scans.assign(session_id=scans.groupby("participant_id").cumcount().astype(str))


def weights(random, scans, edges):
    """Skewed amounts, with zeros, an effect of age, and sites of unlike level and spread."""

    def shared(column):
        codes = pd.factorize(scans[column])[0]
        return random.normal(size=(codes.max() + 1, edges))[codes]

    noise = shared("family") + shared("participant_id") + random.normal(size=(len(scans), edges))
    ageing = np.outer((scans["age"] - 45) / 10, random.normal(0, 0.5, edges))
    logs = shared("site") / 2 + ageing + np.exp(0.4 * shared("site")) * noise / 2
    return np.exp(logs) * (logs > random.uniform(-3, 1, edges))


def few_people(random):
    return people(random, 30, 3)


def small_sites(random):
    return people(random, 160, 20)


def patients_scanned_more(random):
    scans = people(random)
    return repeated(scans, np.where(scans["group"] == "patient", 3, 1))


def patients_retested(random):
    return in_sessions(patients_scanned_more(random))


def unequal_scans(random):
    scans = people(random)
    most = np.where(scans["group"] == "patient", 6, 3)
    return in_sessions(repeated(scans, random.integers(1, most)))


def people_who_move(random):
    scans = people(random)
    moves = random.random(len(scans)) < np.where(scans["group"] == "patient", 0.6, 0.2)
    elsewhere = (scans["site"] + random.integers(1, 4, len(scans))) % 4
    return pd.concat([scans, scans.assign(site=elsewhere)[moves]], ignore_index=True)


def families(random):
    """Relatives share their diagnosis, and patients have more of them."""
    scans = people(random, 60, 3)
    scans = repeated(scans, random.integers(1, np.where(scans["group"] == "patient", 6, 3)))
    return scans.assign(participant_id=scans.index)


def siblings_as_controls(random):
    scans = repeated(people(random, 50, 2), random.integers(2, 4, 50))
    is_first = ~scans["family"].duplicated()
    return scans.assign(participant_id=scans.index, group=np.where(is_first, "patient", "control"))


def before_and_after(random):
    scans = repeated(people(random, 40, 2), 2)
    return scans.assign(group=np.tile(["control", "patient"], 40))


DESIGNS = {
    design.__name__: design
    for design in (
        people,
        few_people,
        small_sites,
        patients_scanned_more,
        patients_retested,
        unequal_scans,
        people_who_move,
        families,
        siblings_as_controls,
        before_and_after,
    )
}
