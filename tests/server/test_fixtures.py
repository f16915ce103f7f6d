"""The fixtures that every SQL test leans on."""

import pytest


def test_raises_wants_the_right_state_and_words(db):
    with db.raises("22012", "division"):
        db.one("SELECT 1 / 0")
    with pytest.raises(AssertionError), db.raises("22023", "division"):
        db.one("SELECT 1 / 0")
    with pytest.raises(AssertionError), db.raises("22012", "overflow"):
        db.one("SELECT 1 / 0")


def test_raises_refuses_a_traceback(db):
    with pytest.raises(AssertionError, match="Traceback"), db.raises("38000"):
        db.execute("DO 'raise ValueError' LANGUAGE plpython3u")


def test_notices_keep_severity_and_hint(db):
    db.execute("DO $$ BEGIN RAISE WARNING 'careful' USING HINT = 'look'; END $$")
    assert [(text, text.severity, text.hint) for text in db.notices] == [
        ("careful", "WARNING", "look")
    ]
