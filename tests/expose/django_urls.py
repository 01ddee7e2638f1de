import itertools
from datetime import UTC, datetime
from functools import partial

from django import forms
from django.conf.urls.i18n import i18n_patterns
from django.contrib import auth
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import Group, User
from django.db import transaction
from django.http import Http404, HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import include, path, re_path
from django.views.decorators.cache import cache_page
from django.views.decorators.csrf import csrf_protect
from django.views.decorators.http import require_POST
from django.views.decorators.vary import vary_on_cookie
from django.views.generic import FormView
from ninja import Form, NinjaAPI, Router, Schema
from ninja.security import django_auth
from oauth2_provider.contrib import rest_framework as toolkit
from oauth2_provider.models import AccessToken
from rest_framework import (
    authentication,
    exceptions,
    filters,
    pagination,
    permissions,
    routers,
    serializers,
)
from rest_framework.decorators import action, api_view, authentication_classes, parser_classes
from rest_framework.parsers import MultiPartParser
from rest_framework.response import Response
from rest_framework.schemas.openapi import AutoSchema
from rest_framework.views import APIView
from rest_framework.viewsets import ModelViewSet

from mcp_asgi import Server
from mcp_asgi_django import expose, mcp_urls
from mcp_asgi_django.authentication import ToolkitAuthentication
from tests.expose.common import PAGES, Bearer, as_key, expose_plain, oauth, without_end
from tests.expose.django_site import seen

mcp = Server("views")


def log_in(request, name):
    auth.login(request, User.objects.get(username=name))
    return HttpResponse()


@login_required
def whoami(request):
    """Say who is calling."""
    return JsonResponse({"user": request.user.username, "path": request.path})


def credentials(request):
    sent = [request.headers.get("Authorization"), request.COOKIES.get("key")]
    return JsonResponse({"user": request.user.username, "sent": sent})


def item(request, name):
    return JsonResponse({"name": name, "query": request.META["QUERY_STRING"]})


def secret(request):
    return HttpResponse("SECRET")


def download(request, file):
    return JsonResponse({"file": file})


def staff(request):
    return HttpResponse("Welcome.")


@require_POST
@csrf_protect
def remember(request, word):
    request.session["word"] = word
    response = HttpResponse()
    response.set_cookie("flavour", word)
    return response


def recall(request):
    return JsonResponse({"word": request.session.get("word")})


def boom(request):
    raise RuntimeError("SECRET")


def missing(request):
    raise Http404("No such order.")


def order(request, tenant, number):
    return JsonResponse({"tenant": tenant, "number": number})


def invoice(request, org, number):
    return JsonResponse({"org": org, "number": number})


def pair(request, tenant, code):
    return JsonResponse({"tenant": tenant, "code": code})


def page(request, kind):
    status, content_type, body, headers = PAGES[kind]
    return HttpResponse(body, content_type, status, headers=headers)


@require_POST
def posted(request, kind):
    return page(request, kind)


def endless(request, kind):
    status, content_type, chunks = without_end(kind)
    response = StreamingHttpResponse(chunks, content_type, status)
    response.set_cookie("flavour", kind)
    return response


def stream(request, lines):
    numbers = range(lines) if lines else itertools.count()
    return StreamingHttpResponse((f"{n}\n" for n in numbers), content_type="text/csv")


def echo(request, id):
    query = request.META["QUERY_STRING"]
    return JsonResponse({"id": id, "query": query, "body": request.body.decode()})


class SignupForm(forms.Form):
    email = forms.EmailField()


class SignupView(FormView):
    form_class, template_name, success_url = SignupForm, "form", "/thanks"
    http_method_names = ("post", "put")


@require_POST
def write(request, name, status):
    Group.objects.create(name=name)
    if status == 500:
        raise RuntimeError("after the write")
    return HttpResponse(status=status)


@transaction.non_atomic_requests
async def later(request):
    async def lines():
        yield (await request.auser()).username
        yield str(await User.objects.acount())

    return StreamingHttpResponse(lines(), content_type="text/plain")


@cache_page(60)
@vary_on_cookie
def cached(request):
    return HttpResponse(request.user.username)


def localised(request):
    return HttpResponse(request.path)


class GroupSerializer(serializers.ModelSerializer):
    note = serializers.CharField(allow_null=True, required=False, write_only=True)

    class Meta:
        model, fields = Group, ("id", "name", "note")

    def validate(self, values):
        values.pop("note", None)
        return values


class Pages(pagination.PageNumberPagination):
    page_size = 50


class GroupViewSet(ModelViewSet):
    """Groups of users."""

    queryset, serializer_class = Group.objects.order_by("id"), GroupSerializer
    permission_classes = (permissions.IsAuthenticated,)
    filter_backends, search_fields = (filters.SearchFilter,), ("=name",)
    pagination_class = Pages

    @action(detail=True, methods=["post"], permission_classes=[permissions.IsAdminUser])
    def archive(self, request, pk):
        return Response("SECRET")


class TeamViewSet(GroupViewSet):
    """Groups of users."""

    schema = AutoSchema()


class KeyAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request):
        request.POST.get("access_token")  # As django-oauth-toolkit does.
        if request.headers.get("Authorization") in ("Key bob", "Bearer bob"):
            return User.objects.get(username="bob"), "read by the view"
        return None


class Keyed(APIView):
    authentication_classes = (KeyAuthentication,)
    permission_classes = (permissions.IsAuthenticated,)

    def get(self, request):
        return Response([request.user.username, request.auth])

    def post(self, request):
        return Response([request.data, request.auth])

    def delete(self, request):
        self.permission_denied(request, "Not yours.")


class Public(APIView):
    authentication_classes = (KeyAuthentication,)

    def post(self, request):
        seen.update(["public"])
        return Response(request.user.username)


class Ledger(APIView):
    authentication_classes = (ToolkitAuthentication, authentication.SessionAuthentication)
    permission_classes = (toolkit.IsAuthenticatedOrTokenHasScope,)
    required_scopes = ("write",)

    def get(self, request):
        return Response(request.user.username)


class NotBob(ToolkitAuthentication):
    def authenticate(self, request):
        found = super().authenticate(request)
        if found and found[0].username == "bob":
            raise exceptions.AuthenticationFailed("Not Bob.")
        return found


class Vault(Ledger):
    authentication_classes = (NotBob,)


@mcp.tool
def issue(user: str, scope: str) -> None:
    """Store a token whose text is its user's name, and which is good for the endpoint alone."""
    AccessToken.objects.all().delete()
    AccessToken.objects.create(
        user=User.objects.get(username=user),
        token=user,
        scope=scope,
        expires=datetime(2999, 1, 1, tzinfo=UTC),
        resource=["http://127.0.0.1/token/mcp"],
    )


@api_view(["POST"])
@authentication_classes([])
@parser_classes([MultiPartParser])
def upload(request):
    return Response(request.data.dict())


upload.cls.schema = AutoSchema()
router = routers.DefaultRouter()
router.register("groups", GroupViewSet)
router.register("teams", TeamViewSet, "team")
api, pets = NinjaAPI(auth=django_auth), Router()
api.add_router("/pets", pets)


class Pet(Schema):
    name: str
    age: int


@pets.get("/{pet_id}", response=Pet)
def get_pet(request, pet_id: int, loud: bool = False):
    """Look a pet up."""
    return {"name": "REX" if loud else "Rex", "age": pet_id}


@pets.put("/{pet_id}", response=list[str])
def put_pet(request, pet_id: int, payload: Pet):
    return [request.auth.username, payload.name]


@pets.delete("/{pet_id}")
def delete_pet(request, pet_id: int):
    return "SECRET"


@pets.post("/{pet_id}/name")
def name_pet(request, pet_id: int, name: Form[str]):
    return {"name": name}


@mcp.tool
def own_credentials(request) -> list:
    return [request.headers.get("Authorization"), request.COOKIES]


@mcp.tool
def signals() -> dict:
    return dict(seen)


# Before `urlpatterns` exists, on purpose.
expose_plain(partial(expose, mcp), globals() | {"signup": SignupView}, login_required)
expose(mcp, write, later, cached, localised, "old:year")
expose(mcp, GroupViewSet, Keyed, Public, Ledger, Vault, upload, get_pet, put_pet, name_pet)
expose(mcp, TeamViewSet, actions=["list", "create", "partial_update"])


def takes_tenant(view):
    return lambda request, tenant: view(request)


def archive(request, year):
    return HttpResponse(year)


urlpatterns = [
    path("log-in/<name>", log_in),
    path("whoami", whoami),
    path("items/all", secret),
    path("items/<name>", item),
    path("items/<name>/secret", lambda request, name: secret(request)),
    path("files/<path:file>", download),
    path("staff", staff),
    path("remember/<word>", remember),
    path("recall", recall),
    path("boom", boom),
    path("missing", missing),
    path("t/<tenant>/", include([path("orders/<int:number>", order)])),
    path("t/<org>/invoices/<int:number>", invoice),
    path("posted/<kind>", posted),
    path("endless/<kind>", endless),
    path("vault", Vault.as_view()),
    path("pair/<tenant>-<code>", pair),
    path("page/<kind>", page),
    path("stream/<int:lines>", stream),
    path("echo/<int:id>", echo),
    path("signup", SignupView.as_view()),
    path("write/<name>/<int:status>", write),
    path("later", later),
    path("cached", cached),
    path("old/", include(([re_path(r"^(?P<year>[0-9]{4})/$", archive, name="year")], "old"))),
    path("rest/", include(router.urls)),
    path("keyed", Keyed.as_view()),
    path("public", Public.as_view()),
    path("credentials", credentials),
    path("ledger", Ledger.as_view()),
    path("upload", upload),
    path("ninja/", api.urls),
    *i18n_patterns(path("localised", localised)),
    *mcp_urls(mcp, "acting/mcp", auth=oauth(lambda n: User.objects.get(username=n), as_key)),
    *mcp_urls(mcp, "mcp", auth=None),
    *mcp_urls(mcp, "t/<tenant>/mcp", auth=takes_tenant, name="tenant"),
    *mcp_urls(mcp, "token/mcp", auth=Bearer(lambda name: User.objects.get(username=name))),
]
