import html
import json
import os
import re
import shutil
import subprocess

import pytest

from ulmus.report import table_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--allow-file-access-from-files",  # so that the probe can read its iframes
    *(["--no-sandbox"] if IS_ROOT else []),  # Chromium's sandbox does not run as root
]
PROBE = """
<script>
onload = () => {
  const results = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => {
    page.querySelectorAll("details").forEach(details => details.open = true);
    const urls = [...page.querySelectorAll("[src], [href]")].map(it => it.src || it.href);
    return {
      overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
      ran: "ran" in page.defaultView,
      fetches: urls.some(url => !url.startsWith("data:"))
        || /url\\(|@import/.test(page.querySelector("style").textContent),
      hasImages: page.images.length > 0 && [...page.images].every(image => image.naturalWidth > 0),
    };
  });
  document.body.textContent = JSON.stringify(results);
};
</script>
"""


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_pages_fit_phone_and_run_no_script_or_request(
    classifier_page, forecast_page, regressor_case, unsafe_text, tmp_path
):
    pages = [classifier_page.html, forecast_page.html, table_report(*regressor_case).html]
    unescaped_page = f"<style></style>{unsafe_text}{'W' * 150}"  # must fail every check
    pages.append(unescaped_page)
    frames = ""
    for index, page in enumerate(pages):
        # Remove the security policy, to test the escaping alone.
        markup = re.sub('<meta http-equiv="Content-Security-Policy".*', "", page)
        (tmp_path / f"{index}.html").write_text(markup, encoding="utf-8")
        frames += f'<iframe src="{index}.html" width="360"></iframe>'
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE + frames)
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    process = subprocess.run(
        [*command, probe.as_uri()], capture_output=True, timeout=120, check=True
    )
    results = json.loads(html.unescape(re.search("<body>(.*)</body>", process.stdout.decode())[1]))
    expected = {"overflows": False, "ran": False, "fetches": False, "hasImages": True}
    assert results == [expected] * 3 + [{check: not value for check, value in expected.items()}]
