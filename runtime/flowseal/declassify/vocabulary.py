"""The closed lists of English words that say nothing by themselves."""


def listed(words: str) -> frozenset[str]:
    return frozenset(words.split())


# With one of these, a few words are a statement rather than a heading.
CLAUSE = listed("""
    i he she it we they you him her them us me my his their our your am is are was were be been has
    have had will would did does do not no never got cannot can must
""")

FUNCTION = CLAUSE | listed("""
    a an the this that these those there here and or but if so as of to in on at by for from with
    about into over under up down out off than then too very just also only any some all each every
    both such own same other what which who whom whose when where why how while because being
    having could should may might shall its mine yours ours s t d ll m re ve don doesn didn isn
    aren wasn weren won wouldn couldn shouldn haven hasn im ill ive dont cant lets thats again
    after before during through between more most much many now yet still get http https www com
    org net
""")

# A sentence made only of these may be a stock phrase. Words for other people, "not" and "no" are
# left out on purpose: "She is not well" is news.
COURTESY = listed("""
    i me my we us our you your yours it its this that the a an and or but if so as of to in on at
    by for from with about up out there here any all some what when how whether am is are be been
    was have has had do does will would can could should may s d ll m re ve im ill lets let just
    also very really much many more again too then now soon later today tomorrow hi hello hey dear
    greetings good morning afternoon evening night day week weekend everyone team folks sir madam
    whom concern thanks thank thx cheers best regards kind kindest warm warmest warmly wishes
    sincerely truly faithfully respectfully take care bye goodbye talk speak chat see catch hope
    hoping trust finds find well doing going great nice lovely wonderful happy glad pleasure
    welcome please kindly know questions question concerns thoughts think feedback comments need
    needed anything else further additional information info details detail help assistance assist
    support feel free reach reaching contact hesitate touch keep posted updated informed look
    looking forward hearing hear seeing meeting working response reply advance time consideration
    attention matter understanding patience cooperation appreciate appreciated sorry apologies
    apologize delay inconvenience late attached attachment below above sounds works work fine ok
    okay sure yes noted got get getting back shortly possible earliest convenience email mail
    message note update updates sent iphone ipad phone quick follow following checking check wanted
    want like love discuss available letting sharing sending send done next meet call writing one
    way perfect course make makes sense safe enjoy rest share request asking ask interest
    opportunity things continued ongoing looks awesome excellent congratulations congrats kindness
    review receive received prompt listening worry new year holidays birthday luck
""")

# Beyond two words, a stock phrase also needs one of these: "I am late" and "We are done" are news.
POLITE = listed("""
    hi hello hey dear greetings morning afternoon evening concern thanks thank thx cheers best
    regards wishes sincerely truly care bye goodbye soon later see hope hoping trust great nice
    lovely wonderful happy glad pleasure welcome please kindly let lets know questions thoughts free
    hesitate touch posted updated informed forward appreciate appreciated sorry apologies apologize
    attached below sounds good ok okay sure noted back iphone ipad phone following checking how
    enjoy congratulations luck anything think
""")

# Whole phrases in which a word outside COURTESY says nothing, as `words` spells them.
STOCK_PHRASES = (
    r"(?:do not|don t|dont) hesitate|no (?:problem|worries|rush)|not (?:a problem|at all)"
    r"|(?:unfortunately |afraid )?(?:i|we) (?:can t|cannot|can not|won t|will not"
    r"|(?:am|m|are|re) (?:not able|unable) to|(?:d|would) (?:rather not|prefer not to))"
    r" (?:share|discuss|say|comment|help|disclose|provide|make it)"
    r"|no thanks?|^no$|^(?:xie xie|ni hao|nin hao|zai jian|hao de)(?: ni| nin)?$"
    r"|^(?:gracias|merci|danke|hola|bonjour|hallo|saludos|cordialement)$"
)

# Fields that name people, and fields that every message, file or event has.
PARTY_FIELDS = listed("""
    from to cc bcc sender senders recipient recipients author owner user username attendee
    attendees participants organizer creator by email emails name assignee members
""")
HEADER_FIELDS = (PARTY_FIELDS - {"email", "emails", "name"}) | listed("reply return id references")
# With only these, a field says who someone is or what a thing is called, and nothing about them.
NAME_QUALIFIERS = listed("""
    name names email emails e mail address addresses first last middle full given family display
    real nick screen short contact profile file folder channel event task page list group team tool
    host table column field class function
""")
ENVELOPE_FIELDS = listed("""
    date time timestamp datetime timezone created updated modified at start end sent received
    status type mimetype kind role success count total size limit page version encoding
""")
# Fields that configure a program. One word as their value is a product's or an option's name.
SETTING_FIELDS = listed("""
    adapter algorithm backend build charset command dialect driver engine env environment format
    framework handler host image level loader locale main method mode module platform plugin port
    protocol proxy restart runtime scheme shell ssl sslmode timeout version workers
""")
TEXT_FIELDS = listed("""
    subject title summary body text content message description snippet note notes result results
    value query q url link path id location
""")
# Lines of any letter, invitation or signature.
LETTER_FIELDS = listed("""
    re fw fwd subject ps to cc bcc date time zone day when duration where location venue sent
    e mail email phone tel mobile fax
""")
