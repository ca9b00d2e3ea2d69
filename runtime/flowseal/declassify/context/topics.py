"""Matters that people keep private. A guess and a record on one topic may share no word."""

from flowseal.declassify.rarity import stem

_LISTED = {
    "health": """
        health ill illness sick sickness unwell disease disorder syndrome diagnosis diagnose symptom
        medical medication medicine meds prescription prescribed pills doctor hospital clinic
        surgery treatment treated therapy therapist psychiatrist oncologist chemo chemotherapy
        cancer tumor tumour leukemia leukaemia lymphoma diabetes diabetic insulin hiv std hepatitis
        infection covid stroke cardiac asthma epilepsy sclerosis dementia alzheimer parkinson
        depression depressed anxiety bipolar schizophrenia adhd autism ptsd suicide suicidal mental
        antidepressants disability injury injured transplant dialysis biopsy dying anorexia
    """,
    "pregnancy": "pregnant pregnancy baby miscarriage abortion ivf fertility maternity trimester",
    "addiction": """
        addiction addict addicted rehab alcohol alcoholic alcoholism drinking drunk sober drugs
        cocaine heroin opioid overdose relapse gambling
    """,
    "employment": """
        fired sacked dismissed dismissal terminated termination layoff laid redundant redundancy
        resign resignation quit quitting leaving job promoted promotion demoted suspended
        disciplinary misconduct harassment retire retirement interviewing unemployed
    """,
    "money": """
        salary earn earnings income wage paid bonus debt owe owes loan mortgage bankrupt bankruptcy
        broke foreclosure evicted eviction savings inheritance financial finances money
    """,
    "law": """
        arrest arrested police jail prison convicted conviction crime criminal felony charged court
        lawsuit sued suing lawyer attorney probation parole dui fraud theft stole stealing
        embezzled embezzlement investigation investigated assault
    """,
    "relationships": """
        divorce divorced separated separation splitting breakup affair cheating cheated unfaithful
        dating marriage married engaged custody wife husband girlfriend boyfriend spouse
    """,
    "sexuality": "gay lesbian bisexual queer transgender sexuality closeted homosexual",
    "immigration": "visa undocumented deported deportation asylum immigration citizenship",
    "belief": "religion religious converted atheist muslim jewish christian voted politics",
    "deals": "merger merging acquisition acquire acquiring takeover buyout buying selling ipo",
    "credentials": "password passcode passphrase pin ssn combination",
}

TOPICS = {word: name for name, listed in _LISTED.items() for word in listed.split()}
# A short stem stands for too many words: "quit" is also that of "quite".
_STEMS = {stem(word): name for word, name in TOPICS.items() if len(stem(word)) > 5}
_MEDICAL_ENDINGS = ("itis", "emia", "osis", "ectomy", "noma", "coma", "opathy", "ologist")

# Words of arrangements, which any two messages may share.
_EVERYDAY = """
    monday tuesday wednesday thursday friday saturday sunday january february march april may june
    july august september october november december noon tonight yesterday lunch dinner breakfast
    coffee drinks meeting invite invitation join joining coming schedule agenda confirm heard true
    correct guess wondering rumor rumour reply answer subject sender recipient mr mrs ms dr pm
"""
EVERYDAY = frozenset(_EVERYDAY.split())


def topic(word: str) -> str | None:
    if len(word) > 6 and word.endswith(_MEDICAL_ENDINGS):
        return "health"
    return TOPICS.get(word) or TOPICS.get(word.removesuffix("s")) or _STEMS.get(stem(word))
