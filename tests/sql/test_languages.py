"""Typos, spellings and scripts: what a query forgives, whatever the state of the index."""

import unicodedata

import pytest

PAGES = {
    "Chinese": [
        "北京是中国的首都，也是一座历史悠久的城市。",
        "我每天早上坐地铁去图书馆看书。",
        "上海的夏天又热又潮湿。",
        "人工智能正在改变我们的生活。",
        "这家图书馆周末不开门。",
        "他在大学里研究人工湖的水质，也喜欢智能手机。",
        "中国的高速铁路连接了许多城市。",
        "妈妈在厨房里包饺子。",
    ],
    "Japanese": [
        "東京は日本の首都です。",
        "毎朝電車で図書館へ行きます。",
        "京都には古いお寺がたくさんあります。",
        "新しいコンピューターを買いました。",
        "この図書館は月曜日に休みます。",
        "日本語の勉強は楽しいです。",
        "週末に友達と映画を見ました。",
        "駅の近くでラーメンを食べた。",
    ],
    "Korean": [
        "서울은 대한민국의 수도입니다.",
        "나는 매일 아침 도서관에서 책을 읽습니다.",
        "부산에는 아름다운 바다가 있습니다.",
        "이 도서관은 주말에 문을 닫습니다.",
        "친구와 함께 서울에 갔습니다.",
        "수도 요금이 올랐고 대한민국의 물가도 올랐습니다.",
        "김치는 한국의 전통 음식입니다.",
        "오늘은 날씨가 아주 좋습니다.",
    ],
    "Thai": [
        "กรุงเทพเป็นเมืองหลวงของประเทศไทย",
        "ฉันดื่มน้ำทุกเช้า",
        "วันนี้อากาศร้อนมาก",
        "นักเรียนอ่านหนังสือในห้องสมุด",
        "ห้องสมุดปิดวันอาทิตย์",
        "อาหารไทยมีรสเผ็ด",
        "เขาทำงานที่โรงพยาบาล",
        "ประเทศญี่ปุ่นอยู่ไกลจากไทย",
    ],
}
WORDS = ["图书馆", "城市", "コンピューター", "首都", "서울", "도서관", "น้ำ", "อากาศ"]
PHRASES = ["人工智能", "中国的首都", "日本の首都", "図書館", "대한민국의 수도", "ประเทศไทย", "ห้องสมุด"]
GRAMS = "base_tokenizer = 'ngram', min_ngram_length = 1, max_ngram_length = 2"


def found(db, calls, column="body"):
    """For each call, the ids for which it is true."""
    rows = db(f"SELECT id, {', '.join(calls)} FROM (SELECT id, {column} body FROM {{t}})")
    return [sorted(row[0] for row in rows if row[at]) for at in range(1, len(calls) + 1)]


@pytest.mark.parametrize("options", ["", GRAMS])
def test_each_script_is_searched_and_marked_also_after_lance_refreshes(db, options):
    rows = list(enumerate(sentence for page in PAGES.values() for sentence in page))
    db.create(rows[::2])
    db.index(options)
    db.append(rows[1::2])
    texts = WORDS + PHRASES + (["京都", "水", "ヶ月"] if options else [])
    calls = [f"lance_phrase(body, '{text}')" for text in texts]
    calls += [f"lance_query(body, '{f'“{text}”' if ' ' in text else text}')" for text in texts]
    calls += [f"lance_match(body, '{word}', 'operator={'AND' if options else 'OR'}')" for word in WORDS]
    expected = [sorted(i for i, body in rows if text in body) for text in texts * 2 + WORDS]
    assert found(db, calls) == expected
    db.dataset().optimize.optimize_indices()
    assert db.indexes()["i"]["num_unindexed_rows"] == 0
    assert found(db, calls) == expected
    marks = [
        f"lance_highlight(body, '{text}', 'phrase=true')" for text in ["人工智能", "日本の首都", "น้ำ", "서울"]
    ]
    marked = {text for row in db(f"SELECT {', '.join(marks)} FROM {{t}}") for text in row if "<b>" in text}
    assert marked == {
        "<b>人工智能</b>正在改变我们的生活。",
        "東京は<b>日本の首都</b>です。",
        "ฉันดื่ม<b>น้ำ</b>ทุกเช้า",
        "<b>서울</b>은 대한민국의 수도입니다." if options else "<b>서울은</b> 대한민국의 수도입니다.",
        "친구와 함께 <b>서울</b>에 갔습니다." if options else "친구와 함께 <b>서울에</b> 갔습니다.",
    }


def decomposed(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize("options", [None, "", "defaults = 'lance', with_position = true"])
def test_typos_possessives_and_unicode_forms(db, options):
    texts = [
        "the configuration",
        "a configuraton",
        "conflagration",
        "the miller's tale",
        "Miller",
        "a cook’s tale",
    ]
    texts += ["lac de Genève", decomposed("lac de Genève"), "a gene", "passé", decomposed("passé"), "passing"]
    texts += ["İzmir limanı", "izmir limanı", "O'Brien", "O'Neil"]
    texts += ["à la carte", "de la carte", "passé simple", "pass simple", "AB'nin"]
    db.create(list(enumerate(texts)))
    if options is not None:
        db.index(options)
    cases = {
        "lance_match(body, 'configuraton', 'fuzziness=auto')": [0, 1],
        "lance_match(body, 'konfiguraton', 'fuzziness=auto')": [0, 1],
        "lance_match(body, 'konfiguraton', 'fuzziness=auto, prefix_length=1')": [],
        "lance_query(body, 'configuration~1')": [0, 1],
        "lance_match(body, 'configuraton')": [1],
        """lance_match(body, "miller's")""": [3, 4],
        "lance_query(body, 'Miller’s')": [3, 4],
        """lance_phrase(body, "miller's tale")""": [3],
        """lance_match(body, "o'brien")""": [14],
        "lance_match(body, 'Genève')": [6, 7],
        f"lance_match(body, '{decomposed('Genève')}')": [6, 7],
        "lance_phrase(body, 'de genève')": [6, 7],
        "lance_match(body, 'passé')": [9, 10, 18],
        "lance_phrase(body, 'passé simple')": [18],
        "lance_phrase(body, 'à la carte')": [16],
        """lance_match(body, "AB'den")""": [20],
        "lance_match(body, 'izmir')": [12, 13],
        "lance_phrase(body, 'İzmir limanı')": [12, 13],
    }
    assert dict(zip(cases, found(db, cases), strict=True)) == cases
    assert dict(zip(cases, found(db, cases, "trim(body)"), strict=True)) == cases
    assert db.ids("lance_match(body, 'izmir')") == [12, 13]
    assert db.scores("lance_match(body, 'Genève')") == db.scores(
        f"lance_match(body, '{decomposed('Genève')}')"
    )


def test_turkish_has_its_own_capitals(db):
    db.create(list(enumerate(["İzmir'de", "İZMİR", "izmir", "IŞIK", "ışık", "Ankara'den"])))
    db.index("language = 'Turkish', ascii_folding = false")
    words = ["izmir", "İzmir", "IZMIR", "İzmir\\'den", "ışık", "Işık"]
    assert found(db, [f"lance_match(body, '{word}')" for word in words]) == [[0, 1, 2]] * 4 + [[3, 4]] * 2


def test_the_recipes_for_identifiers(db):
    texts = ["Learn C++ today", "C++, at last", "plain C", "/var/log/syslog", "mail Jane.Doe@example.com now"]
    db.create(list(enumerate([*texts, "jane and doe at example com"])))
    plain = "stem = false, remove_stop_words = false"
    for options, cases in {
        "": {"lance_phrase(body, 'jane.doe@example.com')": [4]},
        f"base_tokenizer = 'whitespace', {plain}": {
            "lance_match(body, 'c++')": [0],
            "lance_query(body, '*@example.com')": [4],
        },
        f"base_tokenizer = 'raw', {plain}": {r"lance_query(body, '\\/var/log/*')": [3]},
        "base_tokenizer = 'ngram', stem = false": {"lance_phrase(body, 'c++')": [0, 1]},
    }.items():
        db.index(options)
        assert found(db, cases) == list(cases.values())
