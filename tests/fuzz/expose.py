"""What `expose` reads from a view, and what it writes to one."""

import csv
import io
import json
import re
from html import escape
from urllib.parse import quote

import jsonschema
import msgspec
from flask import Flask, Response, request
from werkzeug.http import dump_options_header

from mcp_asgi import Server, Upload
from mcp_asgi.expose import encoding, files, openapi, rows
from mcp_asgi.expose.pages import Page
from mcp_asgi.handlers import schemas
from mcp_asgi_flask import expose, mount
from tests.fuzz.targets import Skip, as_header, as_json, need, target
from tests.harness.calls import send

app, mcp, replies = Flask(__name__), Server("fuzz"), []


@app.route("/replay", methods=["GET", "POST"])
def replay():
    status, headers, body = replies[-1]
    response = Response(body, status)
    response.get_wsgi_headers = lambda environ: type(response.headers)(headers)  # As written.
    return response


@app.get("/echo/<name>")
def echo(name):
    return {"name": name, "query": request.args.to_dict(flat=False)}


@app.post("/attach")
def attach():
    request.form.get("note"), request.files.get("scan")  # This tells `expose` the fields.
    return {key: file.read().decode(errors="replace") for key, file in request.files.items()}


expose(app, mcp, replay, methods=["GET", "POST"], max_size=200)
expose(app, mcp, echo)
expose(app, mcp, attach)
mount(app, mcp, auth=None)


def call(tool, **arguments):
    return send(app, "tools/call", name=tool, arguments=arguments)


# Pages


@target(
    '<!DOCTYPE html><form><input name=a value="&amp;&#1;"><textarea name=b>\nc</textarea></form>',
    "<select name=a multiple><optgroup><option selected>b<option value=c disabled></select>",
    '<ul class="errorlist" id="id_a_error"><li>No<ul></ul></ul><!-- a --><![CDATA[b]]><?c?>',
    "<input type=checkbox name=a checked><script>1<2</script><![if a]><button name=b>",
    *("<![\t", "<![a[b]]>", f"<p>&#{'9' * 5000};"),
)
def html_page(data):
    page = Page(data.decode(errors="replace"))
    json.dumps([page.errors, page.form_with("ab").filled({"a": True})], ensure_ascii=False).encode()


@target("a", "\n<b> &amp; </textarea>\"' ", "<p>a <b>b</b><!-- c --><input name=a></p>")
def html_values(data):
    """What a template has escaped comes back as it was."""
    text = data.decode(errors="replace")
    html = """<form><input name="a" value="{0}"><textarea name="b">\n{0}</textarea>
        <select name="c"><option>d<option value="{0}" selected>e</select></form>"""
    values = Page(html.format(escape(text))).form_with("abc").values
    assert values == {"a": [text], "b": [text], "c": [text]}
    if not re.search(r"&|</\s*textarea", text, re.IGNORECASE):  # Tags in a text area are text.
        page = Page(f"<textarea name=a>\n{text}</textarea>")
        assert page.form_with("a").values == {"a": [text]}


# Rows


def read_in_parts(cut, rows_in, limit):
    """Call again and again with `skip_rows`, as a client is told to."""
    found = []
    while (part := cut(len(found))) and part.shown:
        assert len(part.body) <= limit and len(rows_in(part.body)) == part.shown
        found += rows_in(part.body)
    return found, part


def longest_list(value):
    if isinstance(value, dict) and value:
        return longest_list(max(value.values(), key=lambda each: len(msgspec.json.encode(each))))
    return value


@target([1, "é,]", {"a": [2]}, None, "b" * 40, 1.5], {"n": 3, "a": {"b": ["c" * 30, "d" * 30, []]}})
def json_rows(data):
    body = msgspec.json.encode(value := as_json(data, list | dict))
    limit, expected = len(body) * 3 // 4, longest_list(value)

    def rows_in(part):
        """Put the part where the whole list was, since it may no longer be the longest."""
        start = body.rindex(whole := msgspec.json.encode(expected))
        need(body.count(whole) == 1)
        end = body[start + len(whole) :]
        assert part.startswith(body[:start]) and part.endswith(end)
        return json.loads(part[start : len(part) - len(end)])

    found, last = read_in_parts(lambda skip: rows.cut_json(body, limit, skip), rows_in, limit)
    if last is not None:
        assert last.total == len(expected) and found == expected[: len(found)]


def check_table(body, media_type, delimiter):
    def table(part):
        return list(csv.reader(io.StringIO(part.decode("latin-1"), ""), delimiter=delimiter))

    def cut(skip):
        return rows.cut_lines(body, media_type, limit, skip, is_partial=False)

    # After a heading that ends in a bare CR, a row that is only an LF vanishes, but has no data.
    need(not re.search(rb"\r(?!\n)", body) or b"\n\n" not in body)
    limit, expected = len(body) * 3 // 4, table(body)[1:]
    found, last = read_in_parts(cut, lambda part: table(part)[1:], limit)
    assert last.total == len(expected) and found == expected[: len(found)]
    broken_off = rows.cut_lines(body[:limit], media_type, limit, 0, is_partial=True)
    assert table(broken_off.body)[1:] == expected[: broken_off.shown]


@target(
    'a,b\r\n1,"c\r\nd"\r\n2,"e ""f"""\r\n3,\r\n4,g',
    "a\n1\r2\n3\n",
    'a,b\n1,5" disk\n2,"c\nd"\n3,e\n4,f\n',
)
def csv_rows(data):
    need(b';"' not in data)  # We take that for a delimiter too, as much of Europe does.
    check_table(data, "text/csv", ",")
    check_table(data.replace(b",", b";"), "text/csv", ";")


@target([["a", "b"], ["1", "c\nd"], ["2", 'e "f"'], ["3", ""], ["4", "g"]])
def tsv_rows(data):
    """The table is written by Python's `csv`, as a view's would be."""
    table, text = as_json(data, list), io.StringIO()
    need(all(isinstance(row, list) for row in table))
    csv.writer(text, "excel-tab").writerows(table)
    check_table(text.getvalue().encode(), "text/tab-separated-values", "\t")


# Responses


@target('attachment; filename="a \\"b\\".txt"', "inline; filename=a; filename*=UTF-8'en'%C3%A9")
def disposition(data):
    files.name_in(as_header(data))
    name = data.decode(errors="replace").strip()
    if name and name.isprintable():
        assert files.name_in(f"attachment; filename=a; filename*=utf-8''{quote(name)}") == name
        if name.isascii():
            assert files.name_in(dump_options_header("attachment", {"filename": name})) == name


def reply(status, media_type, body, **headers):
    return {"status": status, "body": body, "headers": {"Content-Type": media_type} | headers}


@target(
    reply(200, "application/json", json.dumps({"a": ["b" * 50] * 5}), ETag='"a"'),
    reply(200, "text/csv; charset=latin-1", "a,b\n" * 60, **{"Content-Disposition": "attachment"}),
    reply(200, "text/html; charset=utf-7", '<p class="errors">No +AOk-</p>'),
    reply(200, "text/plain; charset=utf-7", "+2AA-"),
    reply(302, "", "", Location="//["),
    reply(200, "text/html", "<form><input name=a></form>", **{"X-Total-Count": "1"}),
    reply(401, "application/json", '{"detail": "No"}'),
    reply(201, "image/png", "a", **{"Content-Disposition": 'attachment; filename="a.png"'}),
    reply(302, "", "", Location="http://localhost/echo/a?next=/replay"),
    reply(303, "", "", Location="/echo/a%20b"),
    reply(422, "application/json", '{"detail": [{"loc": ["query", "a", 0], "msg": "No"}]}'),
    reply(429, "text/plain", "Wait", **{"Retry-After": "5", "WWW-Authenticate": "Basic"}),
)
def response(data):
    match as_json(data):
        case {"status": int(status), "headers": dict(headers), "body": str(body)}:
            need(200 <= status < 500 and all(re.fullmatch(r"[A-Za-z-]+", it) for it in headers))
        case _:
            raise Skip
    headers = {name: as_header(str(value).encode()) for name, value in headers.items()}
    replies[:] = [(status, headers, body.encode())]
    for answer in (call("replay_get"), call("replay_get", skip_rows=1), call("replay_post")):
        assert status < 400 or "error" in answer or answer["result"]["isError"]


# Requests


@target({"name": "a b%2F?é", "q": "a&b=c+d#", "tags": ["a", "", 1, None], "where": {"a": [True]}})
def query(data):
    given = as_json(data)
    if seen := call("echo", **given).get("result", {}).get("structuredContent"):
        assert seen["query"].keys() <= given.keys()
        for key, value in given.items():
            if isinstance(value, str) and key != "skip_rows":
                assert [value] == ([seen["name"]] if key == "name" else seen["query"][key])


@target(
    {"scan": {"name": 'a"\r\n.txt', "text": "b"}, "note": "c"},
    {"other": {"name": "a", "base64": "YQ==", "content_type": "a/b"}, "scan": [None, "/a"]},
)
def form_with_files(data):
    given = as_json(data)
    seen = call("attach", **given).get("result", {}).get("structuredContent", {})
    for key, text in seen.items():
        if isinstance(sent := given.get(key), dict) and sent.get("text"):
            assert text == sent["text"]


@target({"a": "b\r\n--", 'c"\r\n': ["d", 1], "e": {"f": [{"g": None}, 2]}})
def multipart(data):
    values = as_json(data)
    for style in ("json", "deepObject", "dotted", "commas", "form"):
        pairs = list(encoding.pairs(values, dict.fromkeys(values, style)))
        uploads = [("file", Upload(key, text.encode())) for key, text in pairs]
        content_type, body = encoding.multipart(pairs + uploads)
        with app.test_request_context(method="POST", data=body, content_type=content_type):
            texts = sorted(text for _, text in pairs)
            assert sorted(text for _, text in request.form.items(multi=True)) == texts
            assert sorted(it.read().decode() for it in request.files.getlist("file")) == texts


# OpenAPI

NODE = {"$ref": "#/components/schemas/Node"}
PROPERTIES = {
    "id": {"type": "integer", "readOnly": True, "minimum": 0, "exclusiveMinimum": True},
    "kind": {"enum": ["a", "b"], "nullable": True, "default": "a", "pattern": "a"},
    "parent": {"allOf": [NODE], "description": "A"},
    "children": {"type": "array", "items": NODE, "x-a": 1},
}


def is_schema(node):
    """OpenAPI 3.0 differs from JSON Schema in its exclusive bounds."""
    text = re.sub(r'("exclusiveM..imum": )(true|false)', r"\g<1>0", json.dumps(node))
    meta = jsonschema.Draft202012Validator.META_SCHEMA
    return jsonschema.Draft202012Validator(meta).is_valid(json.loads(text))


@target(
    {"type": "object", "title": "A", "required": ["id"], "properties": PROPERTIES},
    {"anyOf": [{"type": "string", "format": "binary"}, NODE], "additionalProperties": False},
    {"allOf": [{"type": "number", "maximum": 5}], "nullable": True},
    {"allOf": [True]},
)
def openapi_schema(data):
    """A valid schema, wherever it is used, gives one that is valid and stands alone."""
    need(is_schema(node := as_json(data)))
    content = {"content": {"application/json": {"schema": NODE}}}
    parameters = [{"name": place, "in": place, "schema": node} for place in ("path", "query")]
    parameters += [
        {"name": "json", "in": "query"} | content,
        node | {"name": "a", "in": "formData"},
    ]
    operation = {"parameters": parameters, "requestBody": content, "responses": {"200": content}}
    try:
        found = openapi.read(operation, {"Node": node}, with_output=True)
    except ValueError as error:
        assert "is not defined" in str(error)
        return
    for schema in (found.path["path"], found.query, found.body, found.output or {}):
        schema = openapi.with_short_enums(openapi.loosened(schema))
        assert is_schema(schema)
        for each, _ in schemas.walk(schema):
            assert "$ref" not in each or each["$ref"].removeprefix("#/$defs/") in schema["$defs"]
