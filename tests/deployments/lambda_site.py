"""A site behind Mangum, as a function URL of AWS Lambda would invoke it.

    python -m tests.deployments.lambda_site MODULE:APP PORT

As on Lambda, there is one invocation at a time, and the response leaves only when it has ended.
"""

import base64
import sys
from pkgutil import resolve_name

from mangum import Mangum
from werkzeug import Request, Response, run_simple

handler = Mangum(resolve_name(sys.argv[1]), lifespan="off")


@Request.application
def function_url(request):
    http = {"method": request.method, "path": request.path, "sourceIp": request.remote_addr}
    event = {
        "version": "2.0",
        "requestContext": {"http": http},
        "rawQueryString": request.query_string.decode(),
        "headers": dict(request.headers),
        "body": request.get_data(as_text=True),
    }
    result = handler(event, None)
    body = base64.b64decode(result["body"]) if result["isBase64Encoded"] else result["body"]
    cookies = [("Set-Cookie", cookie) for cookie in result.get("cookies", ())]
    return Response(body, result["statusCode"], [*result.get("headers", {}).items(), *cookies])


run_simple("127.0.0.1", int(sys.argv[2]), function_url)
