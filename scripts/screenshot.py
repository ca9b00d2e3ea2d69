"""Measures the image reader on one 1280x800 screenshot: `python -m scripts.screenshot`."""

import base64
import io
import random
import resource
import string
import time

from PIL import Image, ImageDraw, ImageFont

from flowseal.declassify.ocr import text_of

LINES = 30


def main() -> None:
    chance, alphabet = random.Random(1), string.ascii_letters + string.digits
    passwords = ["".join(chance.choices(alphabet, k=12)) for _ in range(LINES)]
    image, font = Image.new("RGB", (1280, 800), "white"), ImageFont.load_default(15)
    for number, password in enumerate(passwords):
        line = f"Account {number} of the staging console signs in with password: {password}"
        ImageDraw.Draw(image).text((20, 10 + 26 * number), line, "black", font)
    for number, turn in enumerate(("first, with loading", "again, with one more line")):
        ImageDraw.Draw(image).text((900, 10), "Saved just now" * number, "black", font)
        image.save(file := io.BytesIO(), "PNG")
        began, used = time.monotonic(), time.process_time()
        text = text_of(base64.b64encode(file.getvalue()).decode())
        took, used = time.monotonic() - began, time.process_time() - used
        print(f"{turn}: {took:.1f} s, {used:.1f} s of processor time")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")
    print(f"random passwords read exactly: {sum(one in text for one in passwords)} of {LINES}")


if __name__ == "__main__":
    main()
