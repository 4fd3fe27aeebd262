"""The words by which a column of conditions is known to be about people or about things. All are in lower case."""

import re

_ROLES = (
    "participant|person|people|subject|user|operator|annotator|labell?er|actor|wearer|volunteer|student|patient|author"
    "|performer|player|experimenter|photographer|recorder|owner|who|initials|researcher|assistant|technician|worker"
    "|demonstrator|collector|reviewer|supervisor|proband|teilnehmer|sujet|personne|sujeto|persona"
    "|participante|partecipante|deelnemer|被试|受试者|被験者|参加者|피험자|참가자"
)
PERSON_COLUMN = re.compile(
    rf"(.*_)?({_ROLES})s?(_?(id|name|code|[0-9]+))?|((first|last|full|given|family|sur|nick|real|vor|nach)_?)?names?"
    r"|((recorded|captured|taken|labell?ed|annotated|checked|worn|filmed|shot|collected|performed|reviewed)_)?by"
    r"|nom|pr[eé]nom|nombre|nome|naam|姓名|氏名|名前|이름"
)
PRIVATE_COLUMN = re.compile(
    r"(.*_)?(e?mail|phone_?(number|no)|tel|telephone|telefon|address|adresse|birth\w*|born|dob|contact_?(info|detail)"
    r"|note|comment|remark|description|memo|kommentare?|notiz(en)?|bemerkung(en)?|commentaire|remarque|comentario"
    r"|nota|备注|備考|비고)s?(_.*)?"
)
# Their values may look like a person's name, as "Living Room" and "Aria" do.
THING_COLUMN = re.compile(
    r"(.*_)?(object|light|lighting|room|scene|scenario|location|place|background|surface|camera|sensor|device|material"
    r"|weather|environment|task|action|activity|motion|occlusion|clutter|dataset|lamp|illumination|lens|headset|robot"
    r"|gripper|grip|grasp|tool|setup|site|city|view|viewpoint|mode|type|kind|class|category|colou?r|texture|pattern"
    r"|shape|size|level|difficulty|speed|state|condition|setting|source|method|season|day|month|time)s?(_.*)?"
)
# A column with one of these holds labels, even if it writes them with a capital.
LABELS = frozenset(
    """
    yes no true false none on off low medium middle mid high normal standard default extreme easy hard slow fast near
    far left right both top bottom front back side up down small large light heavy dark dim bright full empty half
    partial static dynamic moving still indoor outdoor day night morning noon evening dusk dawn red green blue yellow
    white black grey gray brown wet dry clean dirty open closed real synthetic auto manual male female other unknown
    good bad new old single multiple wood metal glass plastic kitchen office lab table desk floor hand
    """.split()  # noqa: SIM905
)
# Common given names that are not also words for things, as Max, Mark, Rose and Dawn are.
GIVEN_NAMES = frozenset(
    """
    aaron abdul abdullah abe abigail adam aditya adrian ahmad ahmed aisha akira alan albert alberto alejandro alessandro
    alex alexander alexandra alexei alfred ali alice alicia amanda amir amit amy ana ananya anders andre andrea andreas
    andrei andrew andy angela anil anita anja ann anna anne anthony anton antonio arjun arthur ashley aya barbara bea
    ben benjamin bernd beth bianca bob boris brandon brian bruno camille cara carl carla carlos carmen carol caroline
    catherine charles charlie charlotte chen chiara chloe chris christian christina christine christoph christopher
    claire clara claudia cleo dan daniel daniela danny dave david deepak denis dennis diana diego dmitri dominik dylan
    edward elena eli elias elif elisa elizabeth ella ellen emil emily emma eric erik erika erin ethan eva fabian fatima
    felix fernando filip finn fiona florian francesca francesco fred gabriel gabriela gary georg george giovanni giulia
    giuseppe greg hana hannah hans hao harry haruto hassan heidi helen helena henrik henry hiroshi hugo hyun ian ibrahim
    igor ines ingrid irene irina isaac isabel isabella ivan jacob jakob jakub james jane janet jason javier jean jeff
    jennifer jenny jens jeremy jessica jiho jihoon jim jing jiri jisoo jiwoo joao joe johan johanna johannes john jon
    jonas jonathan jorge jose josef joseph josh joshua juan julia julian julie julien justin kai karen karim karin karl
    kate katharina katherine katie kenji kevin kim klaus kyle lara lars laura lauren lea lee lena leo leon leonie li
    liam lina linda lisa liu lorenzo louis louise luca lucas lucia lucy luis luisa lukas luke manuel marc marco marcus
    maria marie mario markus marta martin martina mary maryam mateo matt matteo matthew matthias maxim maximilian megan
    mehmet mei melanie mia michael michelle miguel mike mikhail ming minh minji minjun minsu mohamed mohammad mohammed
    monica moritz muhammad mustafa nadia naomi natalia natalie natasha nathan neha nick nicolas nicole niklas nikolai
    nils nina noah nora olga oliver olivia omar oscar pablo paolo patricia patrick paul paula pavel pedro peter petr
    petra philip philipp pierre piotr pooja priya rachel rafael rahul raj ravi rebecca ricardo richard robert roberto
    rohan ruth ryan sabine sakura sam samantha samuel sandra sanjay sara sarah scott sean sebastian seoyeon sergei
    sergio silvia simon simone sofia sophia sophie stefan stefano stephanie stephen steve steven susan sven takashi
    tanja tatiana teresa theo thomas tim timo tina tobias tom tomas tommy tony tyler valentina vera victor viktor
    vincent vladimir walter wang wei william wolfgang xavier xin yan yang yann yi yuki yuna yuri yusuf yuto zhang zoe
    """.split()  # noqa: SIM905
)
