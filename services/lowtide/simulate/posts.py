"""Simulated posts: a few sentences on one topic. All were written for this file by a model."""

from __future__ import annotations

from random import Random

from lowtide.events.inputs import Task

_EVERYDAY = (
    (
        "The lease on our apartment ends in June and the landlord wants to raise the rent.",
        "Does anyone know whether the deposit covers a broken window?",
        "We looked at two places near the station on Saturday.",
        "The second one has a garage, but the contract runs for two years.",
        "The property manager says the repairs will be done by Monday.",
        "Any advice on what to check before signing?",
    ),
    (
        "Opened a savings account today and set up a monthly transfer.",
        "Is it better to pay off the car loan first or build an emergency fund?",
        "The bank offered a credit card with no annual fee.",
        "My tax refund arrived, so half of it goes to the student loan.",
        "The interest rate is about four percent.",
        "Made a budget spreadsheet, and insurance is the biggest bill.",
    ),
    (
        "Our team won the quiz at the student union last night.",
        "The last round was all about rivers and capital cities.",
        "The prize was a voucher for the bookshop.",
        "We are looking for a fifth player for the tournament next month.",
        "The host opened with a joke about a penguin walking into a bar.",
        "Bring a pen, and the first round of questions is free.",
    ),
    (
        "The professor moved the statistics class to the new building.",
        "Our group project is about the history of the local railway.",
        "Which textbook would you recommend for the second course?",
        "The library has a new system for booking study rooms.",
        "Applied for a summer position teaching students to code.",
        "The interview is on Thursday at the company office.",
    ),
    (
        "Took the bike along the coast road, about twenty miles in all.",
        "The shop replaced the chain and both brake cables.",
        "Looking for tips on a training plan for the spring race.",
        "The new trail by the lake is open again.",
        "We saw a heron and two deer near the bridge.",
        "Next time we will bring a map and a better camera.",
    ),
)

_CONCERNS: dict[Task, tuple[str, ...]] = {
    "depression": (
        "I feel empty all the time and nothing makes me happy anymore.",
        "I have no motivation to get out of bed.",
        "My depression is getting worse and I feel so alone.",
        "I stopped seeing my friends because I am tired of pretending to be okay.",
        "I feel worthless and sad, and I cry most nights.",
        "I have been depressed for weeks and I don't enjoy anything.",
        "I am so lonely, and I feel numb even around people.",
        "Everything feels pointless and I hate feeling like this.",
    ),
    "self_harm": (
        "I keep having thoughts of hurting myself.",
        "I don't want to be alive anymore and it scares me.",
        "The suicidal thoughts came back last night.",
        "I can't take this pain anymore.",
        "I feel like a burden and nobody would care if I was gone.",
        "I have been thinking about suicide and I haven't told anyone.",
        "I am tired of living like this and I need someone to talk to.",
    ),
    "anorexia": (
        "I count calories all day and feel guilty after eating anything.",
        "I am terrified of gaining weight.",
        "I have been restricting again and hiding it at meals.",
        "I think my eating disorder is back and recovery feels far away.",
        "Food is all I think about, and I hate how my body looks.",
        "The scale decides what kind of day I have.",
        "My doctor said the word anorexia, but I still feel fat.",
    ),
}


def write_post(rng: Random, concern: Task | None) -> str:
    """Return a post that shows `concern`, or one on an everyday topic."""
    sentences = _CONCERNS[concern] if concern else rng.choice(_EVERYDAY)
    chosen = rng.sample(range(len(sentences)), rng.randint(2, 4))
    return " ".join(sentences[index] for index in sorted(chosen))
