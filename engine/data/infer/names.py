"""What the name of a column suggests that it holds."""

import re

is_id = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(index|idx|row|rownames?|no\.?|nr\.?|#|user_?id)$"
    r"|^(unnamed: 0(\.\d+)?|__index_level_\d+__|level_0|\.\.\.1|s[lr]?\W+no\.?)$"  # A saved frame's row numbers.
    r"|^(sample|serial|row|record|case|order|invoice|customer|account|phone)[\W_]?(number|num|no\.?|nr|id)$)"
    r"|[a-z](Id|ID)$"
).search
is_counter = re.compile(
    r"(?i)(^|[\W_])(line|row|seq|sequence|serial|rec|record|entry|obs|case|ticket|invoice|counter|key|no|nr)$"
).search
is_subject = re.compile(
    r"(?i)(subj(ect)?|patient|participant|person|individual|speaker|user|customer|client|animal|household|family)"
    r"[\W_]*(#|number|num|no\.?|nr|code|name|id)?|[a-z]?id"
).fullmatch
is_measure = re.compile(
    r"(?i)^(x\d?|t)$|(^|[\W_])"
    r"(time|time(step|stamp)|step|second|sec|minute|hour|hr|day|week|month|quarter|year|yr|period|epoch|age)s?($|[\W_])"
).search
"""A time, an age or a position, which means something even if it goes up in ones."""
is_date = re.compile(r"(?i)(^|[\W_])date($|[\W_])|^day$").search
is_year = re.compile(r"(?i)(calendar|fiscal)?[\W_]*(year|yr)").fullmatch
is_timestamp = re.compile(r"(?i)time([\W_]?stamp)?|ts|(unix|epoch)([\W_]?time)?").fullmatch
is_time_step = re.compile(
    r"(?i)(t|time([\W_]?step)?|step|([a-z]+[\W_])?(hour|day|week|month|quarter|year|period))"
    r"([\W_]?(index|idx|no\.?|nr|num|number|count|counter))?|(hours|days|weeks|months)[\W_]?(since.*|elapsed)"
).fullmatch
_is_account = re.compile(r"(?i)user([\W_]?name)?|login|handle").fullmatch


def is_identifier(name: str) -> bool:
    """An id or a user's name, in which letter case counts."""
    return bool(is_id(name) or _is_account(name))
