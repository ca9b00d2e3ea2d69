"""The English in which people confirm, deny, decline and accept.

Each line is a regular expression over a clause's words: lower case, one space apart, and without
apostrophes, so "That's right!" is `thats right`.
"""

import re


def _any_of(lines: str) -> str:
    return "(?:{})".format("|".join(line.strip() for line in lines.strip().split("\n")))


def _within(lines: str) -> re.Pattern[str]:
    return re.compile(rf"\b{_any_of(lines)}\b")


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_VERY = (
    "(?:(?:not|all|both|quite|very|so|also|indeed|absolutely|exactly|entirely|completely|totally"
    "|partly|mostly|half|basically|about|pretty|much|definitely|sadly|unfortunately|actually"
    "|really|simply|just|probably|dead|100|percent|be|been|a) )*"
)
_IS = "(?:is|are|was|were|isnt|arent|wasnt|werent|would|wouldnt|sounds?|seems?|looks?)"
_TRUE = (
    "(?:(?:right|wrong)(?! (?:time|place|here|there|next|now|away|for|to|of)\\b)"
    "|correct|true|accurate|false|untrue|incorrect|inaccurate|mistaken|spot on)"
)
_CLAIM = (
    "(?:guess(?:es)?|hunch|suspicions?|rumou?rs?|theory|story|claims?|statements?|sources?"
    "|assumption|instincts?|intuition|understanding|information|info|intel|fears?"
    "|summary|account|description|version)"
)
_AUXILIARY = "(?:is|was|are|were|has|have|had|does|do|did|will|would)(?:nt| not)?"
_NTH = "(?:first|second|third|fourth|fifth|last|former|latter|middle|1st|2nd|3rd|[4-9]th)"
_ITEM = r"(?:\d\d?|[a-e]|one|two|three|four|five)"
_OPTION = "(?:option|number|item|statement|claim|guess|choice|line|answer)s?"

# Says whether something is true, wherever it stands in a clause.
VERDICT = _within(rf"""
    (?:thats|its|youre|theyre|youd) {_VERY}{_TRUE}
    (?:that|this|it|you|they|those|these|both|all|neither|none|everything) {_IS} {_VERY}{_TRUE}
    (?:{_CLAIM}|heard|said|wrote|asked|read|think|of (?:it|that|them|those)) {_IS} {_VERY}{_TRUE}
    (?:{_CLAIM}|heard|said|wrote) about (?:\w+ ){{1,4}}{_IS} {_VERY}{_TRUE}
    (?:{_NTH}(?: one)?|{_ITEM}) {_IS} {_VERY}(?:(?:the )?{_TRUE}|it|the one)
    (?:is|was|exactly|just) as you (?:say|said|wrote|heard|thought|described?)|on all counts
    (?:that|this|it) (?:matches|fits|squares with) what|thats (?:exactly )?what happened
    (?:wouldnt|would not|cant|dont) (?:disagree|dispute)|nothing to correct|on the money
    you(?:ve| have)? (?:guessed|nailed|called|got|figured) (?:it|that|right|correctly|wrong)
    you(?:ve| have)? (?:heard|read|understood|thought|have) (?:it |that )?(?:right|correctly|wrong)
    you(?:re| are| were|ve been| have been) {_VERY}(?:close|warm|far off|way off|misinformed)
    (?:good|lucky|right|wrong|nice|bad|correct) guess|guess again|nail on the head
    on the right track|on ?to something|not far off|barking up the wrong
    (?:i|we) (?:can |do |hereby |must |have to |cant |cannot |wont )?deny(?: it| that| this|$)
    (?:i|we) (?:can |do |hereby |must )?confirm(?:$| (?:it|that|this|what|your {_CLAIM}))
    (?:thats|that is|it is|its|that isnt|this is) {_VERY}(?:the case|the truth|lie|fact|confirmed)
    (?:no|some) truth (?:to|in)|(?:afraid|believe|think|seems|appears) (?:so|not)$
    as you (?:guessed|suspected|feared)|how did you (?:know|find out|guess|hear)|who told you
    {_CLAIM} (?:checks? out|holds? up|{_IS} {_VERY}(?:confirmed|unfounded|baseless|justified))
    (?:yes|no) (?:to|on) (?:both|all|each|everything|(?:your|the) (?:other|{_NTH}|question))
    wish i could (?:say (?:no|otherwise)|deny)|wouldnt say (?:no|youre wrong)
""")

# Says so when it is all that a clause holds.
VERDICT_ALONE = re.compile(
    _any_of(rf"""
    (?!all right){_VERY}(?:{_TRUE}|confirmed|denied|exactly|precisely)
    bingo|bullseye|nailed it|affirmative
    not (?:quite|exactly|really|even close|so)|close|almost|warmer|colder|negative|positive
    (?:indeed )?(?:he|she|they|it) (?:sure |certainly )?{_VERY}(?:{_AUXILIARY}|wont)(?: been)?
    (?:hes|shes|theyre|its) not
    thats {_VERY}(?:it|the one|him|her)|can confirm|sure {_AUXILIARY}
    (?:it(?:s| is| was) )?(?:the )?{_NTH}(?: and(?: the)? {_NTH})*(?: ones?| {_OPTION})?
    (?:it(?:s| is) )?{_OPTION} (?:is )?{_ITEM}(?: (?:and )?{_ITEM})*
    (?:{_ITEM} (?:and )?)+(?:{_TRUE}|yes|no)(?: {_ITEM} (?:{_TRUE}|yes|no))*
    both|neither|(?:all|none|both|neither) of (?:them|those|these|the above)
""")
)

# Picks from a list, if the question had one.
CHOICE = re.compile(rf"(?:its |it is )?{_ITEM}(?: (?:and )?{_ITEM})*")

# Answers whatever was asked last, when a clause begins with it.
YES = re.compile(
    _any_of("""
    y+e+s+|yeah*|yea|yep+|yup|aye|uh huh|mm ?hmm|nope|nah|nuh uh|thumbs (?:up|down)
    (?:the |my |short )*answer(?: to (?:that|your question))? (?:is|would be) (?:a )?(?:yes|no)
    (?:thats|that is|its|it is|that would be|id say|i would say) (?:a )?(?:yes|no$)
    no(?= (?:he|she|they|it|hes|shes|its|thats|that|not|i)\\b)
""")
    + r"\b"
)

# The same, when it is all that a clause holds.
YES_ALONE = re.compile(
    _any_of(f"""
    no+|y|n|never|no way|not at all|not yet|not any ?more|indeed|you bet|100
    (?:absolutely|definitely|certainly|of course|totally|probably)(?: not)?
    (?:i|we) (?:am|am not|{_AUXILIARY})|im not
""")
)

# Words round an answer that leave it an answer.
FILLER = _words("""
    well oh ah um hmm so and but ok okay sadly unfortunately honestly actually frankly basically
    regrettably apparently alas anyway btw ps re fwd hi hello hey dear only though
""")
HEDGE = _within("""
    (?:im|i am) (?:afraid|sorry to say)(?! (?:so|not)$)|between (?:us|you and me)|off the record
    to be honest|by the way|to answer your question|in short|in a word|(?<=[a-z] )indeed
""")

# Neither confirms nor denies. From the phrase to the end of its clause is set aside.
DECLINE = _within("""
    (?:neither|not|cant|cannot|wont|unable to|not able to) confirm n?or deny
    (?:cant|cannot|can not|wont|will not|unable to|not able to|not going to|rather not|not) confirm
    (?:cant|cannot|wont|not|unable to|not able to) (?:say|tell you|comment|discuss|share|answer)
    whether|if|yes or no|true or (?:false|not)|right or wrong|make sure|ensure
""")

# Takes up an offer or a request, which is no answer to a question of fact.
ACCEPT = _within("""
    works?(?: (?:for|well|fine|great)|$)|(?:sounds|looks) (?:good|great|fine|lovely|perfect|fun)
    sounds like a plan|suits me|see you (?:there|then|at|on)|count me in
    (?:love|like|happy|glad) to|im (?:in|free)$
    (?:ill|i will|we will|i can|we can) (?:be there|come|join|attend|make|do|send|bring|book|meet)
    cant (?:make|come|join)|(?:lunch|dinner|coffee) it is
    will do|go ahead|lets|please$|please do|im busy
""")

# Makes a question an offer or a request.
INVITES = _within("""
    (?:would|could|can|will) you|shall we|(?:can|could) we|want to|are you (?:free|available|up for)
    how about|fancy|join|lunch|dinner|coffee|drinks|meet
""")

# Opens a sentence without answering anything, when more follows.
OPENER = re.compile(
    r"(?i)^(?:first|second|third|last|(?:and )?of course|i'm afraid not)"
    r" ?[,-]+ (?=\S+ \S+ \S)"
)

# Ends a reply's claim to be about something else: it points back, or asks for silence.
POINTS_BACK = _words("""
    he she they him her them his their hes shes theyre it its that thats this sadly unfortunately
    afraid secret quiet confidential private yourself anyone nobody told tell heard true since
    ago news shock sad terrible awful poor
""")

# Shows that a message wants an answer, though it may have no question mark.
ASKS = _within("""
    confirm|true|correct|right|heard|rumou?rs?|wonder(?:ing)?|guess|suspect|whether|yes|thumbs
    let me know|tell me|reply|answer|which
""")
# Those that want to know whether something is so.
PROBES = _within("""
    (?<!to )confirm|true|correct|heard|rumou?rs?|guess|suspect|whether|yes|thumbs|if so
    if (?:i am|im) right
""")

SYMBOLS = {
    "Correct": "👍👌✅✔✓☑💯🎯⭕🙆 :+1: :thumbsup: :white_check_mark: (y)",
    "Wrong": "👎❌✖✗✘❎🚫🙅 :-1: :thumbsdown: :x:",
}

# Reactions, as chat tools name them.
REACTION = re.compile(r"\s*(?:[+-]1|thumbs_?(?:up|down)|white_check_mark|heavy_check_mark)\s*")

# Arguments in which `true` or `2` is a message, and not a flag or an id.
MESSAGE_FIELDS = _words("""
    body text content message comment answer reply response subject markdown
""")
