"""The records of a private image whose text has been read (flow rules 1 and 4).

The text is judged like any other. With little text, what matters is what the image shows, which no
check can see: it is then also a *picture*, an unreadable record that only the user can clear.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from flowseal.flow.labels import Content

LEAST_TEXT = 40  # letters and digits

_PICTURE = "picture "


def is_picture(record: Content) -> bool:
    """False for an erased record, and for an image that could not be read."""
    return not record.readable and record.text.startswith(_PICTURE)


def with_images_read(contents: Iterable[Content], texts: Mapping[str, str]) -> list[Content]:
    """`texts` gives the text of each image that was read, by its base64."""
    contents = list(contents)
    # With the hash in its record, consent for an image covers no other that has the same words.
    names = {one.image: f"image {one.text}" for one in contents if one.image in texts}
    records = []
    for one in contents:
        if one.image in texts:
            text = texts[one.image]
            if sum(map(str.isalnum, text)) < LEAST_TEXT:
                records.append(replace(one, text=_PICTURE + one.text, image=""))
            read = f"{text}\n\n[{names[one.image]}]".lstrip()
            records.append(Content(one.label, read, writers=one.writers))
        else:
            # A server may repeat an image in its structured result.
            for image, name in names.items():
                one = replace(one, text=one.text.replace(image, f"[{name}]"))
            records.append(one)
    return records
