import django_filters
from django import forms
from django.contrib import admin, auth, messages
from django.contrib.auth import views as auth_views
from django.contrib.auth.decorators import permission_required
from django.contrib.auth.mixins import PermissionRequiredMixin, UserPassesTestMixin
from django.contrib.auth.models import AnonymousUser, Group, User
from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import include, path, re_path
from django.views import generic
from django.views.decorators.http import require_POST
from django_filters.rest_framework import DjangoFilterBackend
from django_filters.views import FilterView
from drf_spectacular.utils import OpenApiParameter, extend_schema
from ninja import File, NinjaAPI, Router, UploadedFile
from ninja.security import django_auth_superuser
from rest_framework import filters, pagination, permissions, routers, serializers, viewsets
from rest_framework.authtoken.views import obtain_auth_token
from rest_framework.decorators import action, api_view
from rest_framework.response import Response
from rest_framework.schemas.openapi import AutoSchema

from mcp_asgi import Server
from mcp_asgi_django import expose, mcp_urls
from tests.expose.common import Bearer


def log_in(request, name):
    auth.login(request, User.objects.get(username=name))
    messages.info(request, "Welcome back.")
    return HttpResponse()


def next_page(request):
    return JsonResponse([str(each) for each in messages.get_messages(request)], safe=False)


# REST framework


class PersonSerializer(serializers.ModelSerializer):
    photo = serializers.FileField(write_only=True, required=False)

    class Meta:
        model = User
        fields = ("id", "username", "first_name", "last_name", "is_active", "groups", "photo")


class PersonFilter(django_filters.FilterSet):
    names = django_filters.BaseInFilter("username")
    joined = django_filters.DateFromToRangeFilter("date_joined")
    is_staff = django_filters.BooleanFilter()


class PersonViewSet(viewsets.ModelViewSet):
    queryset, serializer_class = User.objects.order_by("id"), PersonSerializer
    filter_backends = (DjangoFilterBackend, filters.SearchFilter, filters.OrderingFilter)
    filterset_class, search_fields, ordering_fields = PersonFilter, ("^username",), ("id",)
    pagination_class = pagination.LimitOffsetPagination

    def get_queryset(self):
        return super().get_queryset().exclude(username=self.request.query_params.get("but", ""))

    def get_permissions(self):
        is_read = self.action in ("list", "retrieve")
        return [permissions.IsAuthenticated() if is_read else permissions.IsAdminUser()]

    @action(detail=True, methods=["post"])
    def archive(self, request, pk):
        return Response("Archived.")

    @action(detail=True, methods=["post"])
    def set_password(self, request, pk):
        return Response("SECRET")


class MemberViewSet(PersonViewSet):
    schema = AutoSchema()


class Place(serializers.Serializer):
    city = serializers.CharField()


class PaperSerializer(serializers.Serializer):
    scan = serializers.FileField(required=False)
    settings = serializers.JSONField(required=False)
    place = Place(required=False)

    def get_fields(self):
        staff = self.context["request"].user.is_staff
        return super().get_fields() | ({"rank": serializers.IntegerField()} if staff else {})


class OwnsIt(permissions.BasePermission):
    def has_permission(self, request, view):
        return request.method == "POST" or view.kwargs.get("pk") == request.user.username


class PaperViewSet(viewsets.GenericViewSet):
    serializer_class, permission_classes = PaperSerializer, (OwnsIt,)

    def create(self, request):
        serializer = self.get_serializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        data = dict(serializer.validated_data)
        if scan := data.get("scan"):
            data["scan"] = [scan.name, scan.content_type, scan.read().hex()]
        return Response(data)

    def retrieve(self, request, pk):
        return Response(pk)


class SheetViewSet(PaperViewSet):
    schema = AutoSchema()


class BrokenViewSet(SheetViewSet):
    def get_serializer_class(self):
        raise KeyError("tenant")


@extend_schema(
    operation_id="findThings",
    tags=["things"],
    parameters=[
        OpenApiParameter("where", dict, style="deepObject"),
        OpenApiParameter("page[size]", int),
    ],
)
@api_view()
def things(request):
    return Response(request.query_params.dict())


router = routers.DefaultRouter()
for each in (PersonViewSet, MemberViewSet, PaperViewSet, SheetViewSet, BrokenViewSet):
    name = each.__name__.removesuffix("ViewSet").lower()
    router.register(f"{name}s", each, name)

# Ninja

api, pets = NinjaAPI(), Router(tags=["pets"])
api.add_router("/pets", pets)


@pets.get("/", operation_id="allPets", response=list[str])
def list_pets(request):
    return ["Rex"]


@pets.delete("/{id}", auth=django_auth_superuser)
def delete(request, id: int):
    return id


@pets.post("/{id}/photo")
def add_photo(request, id: int, photo: File[UploadedFile]):
    return [photo.name, photo.read().decode()]


@api.get("/drafts", auth=[lambda request: None, lambda request: AnonymousUser()])
def drafts(request):
    return "Only what is public."


# Forms


class PersonForm(forms.ModelForm):
    class Meta:
        model = User
        fields = ("username", "first_name", "last_name", "is_active", "groups")


class ProfileUpdateView(generic.UpdateView):
    model, form_class, template_name = User, PersonForm, "form"
    success_url = "/rest/persons/{id}/"


class ScriptedUpdateView(ProfileUpdateView):
    template_name = "scripted"


class BlindUpdateView(ProfileUpdateView):
    http_method_names = ("post",)


class GroupCreateView(PermissionRequiredMixin, generic.CreateView):
    model, fields, template_name, success_url = Group, ("name",), "form", "/"
    permission_required = "auth.add_group"


class GroupDeleteView(UserPassesTestMixin, generic.DeleteView):
    model, success_url = Group, "/"

    def test_func(self):
        return self.get_object().name != "kept"


class DirectoryView(FilterView):
    model, filterset_fields, template_name = User, ("username",), "list"
    paginate_by, ordering = 5, "id"


def rename(request, pk):
    form = PersonForm(request.POST or None, instance=User.objects.get(pk=pk))
    if form.is_valid():
        form.save()
        return redirect("/")
    if form.errors:
        Group.objects.create(name="half done")
    return render(request, "form", {"form": form})


@require_POST
def order(request, level):
    Group.objects.create(name=f"order {level}")
    messages.add_message(request, getattr(messages, level), "Only <3> are left.")
    return redirect("/")


class LineForm(forms.Form):
    count = forms.IntegerField()


class LinesView(generic.TemplateView):
    template_name = "scripted"

    def post(self, request):
        return self.render_to_response({"lines": forms.formset_factory(LineForm)(request.POST)})


@permission_required("auth.view_user", raise_exception=True)
def report(request, year):
    return HttpResponse(year)


@require_POST
def add_receipt(request):
    return JsonResponse([request.POST["title"], request.FILES["scan"].size], safe=False)


@api_view(["POST"])
def add_invoice(request):
    return Response([request.POST["title"], request.FILES["scan"].size])


def echo(request):
    return JsonResponse({"query": request.GET.dict(), "body": request.body.decode()})


pages = [
    path("people/", DirectoryView.as_view()),
    path("people/<int:pk>/edit", ProfileUpdateView.as_view()),
    path("people/<int:pk>/scripted", ScriptedUpdateView.as_view()),
    path("people/<int:pk>/blind", BlindUpdateView.as_view()),
    path("people/<int:pk>/rename", rename),
    path("groups/new", GroupCreateView.as_view()),
    path("groups/<int:pk>/delete", GroupDeleteView.as_view()),
    path("order/<level>", order),
    path("lines", LinesView.as_view()),
    re_path(r"^reports/([0-9]{4})$", report),
    re_path(r"^a|b$", lambda request: HttpResponse()),
    path("enter", auth_views.LoginView.as_view()),
    path("key", obtain_auth_token),
    path("things", things),
    path("receipts", add_receipt),
    path("invoices", add_invoice),
]

mcp = Server("shop")
expose(mcp, router, api, "pages", exclude=["pets_nothing", "DELETE /rest/members/*"])
expose(mcp, "renamed-long-ago", next_page)
expose(mcp, pets, prefix="typed", include="allPets", output_schema=True)
expose(mcp, echo, name="by_serializer", body=Place, query=LineForm)
expose(mcp, "admin:auth_user_change", name="admin_edit", form=PersonForm, success_redirect=True)

urlpatterns = [
    path("log-in/<name>", log_in),
    path("next", next_page),
    path("echo", echo),
    path("admin/", admin.site.urls),
    path("rest/", include(router.urls)),
    path("ninja/", api.urls),
    path("", include((pages, "pages"))),
    *mcp_urls(mcp, "mcp", auth=None),
    *mcp_urls(mcp, "token/mcp", auth=Bearer(lambda name: User.objects.get(username=name))),
]
