"""browse.py PAGE FILTER: opens a report in Chromium, applies FILTER, and prints its state."""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS
    )
    page = browser.new_page()
    errors = []
    requests = []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    page_state = {"groups": page.locator(".group:visible").count()}
    page.fill("#words", sys.argv[2])
    page_state["filtered"] = page.locator(".group:visible").all_text_contents()
    page_state["elements"] = page.evaluate("document.querySelectorAll('*').length")
    page_state["scripts"] = page.locator("script").count()
    print(json.dumps({**page_state, "trouble": errors, "requests": len(requests)}))
