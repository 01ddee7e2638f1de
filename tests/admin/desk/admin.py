from django import forms
from django.contrib import admin, messages
from django.db.models import Count
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect
from django.template import engines
from django.template.response import TemplateResponse
from django.utils.html import format_html

from tests.admin.desk import models

PAGE = """<p>{{ aside }}</p><form method="post">{% csrf_token %}{{ form }}
<input type="hidden" name="action" value="reprice">
{% for row in rows %}<input type="hidden" name="_selected_action" value="{{ row.pk }}">{% endfor %}
<input type="submit" name="apply" value="Go"><input type="submit" name="cancel" value="No"></form>
"""


class ByTenant:
    """A user's last name is their tenant."""

    def get_queryset(self, request):
        return super().get_queryset(request).filter(tenant=request.user.last_name)


class CustomerForm(forms.ModelForm):
    class Meta:
        widgets = {"door": forms.PasswordInput}  # noqa: RUF012


@admin.register(models.Customer)
class CustomerAdmin(ByTenant, admin.ModelAdmin):
    form = CustomerForm
    fields = ("name", "email", "region", "api_key", "door")
    list_display = ("name", "load", "masked")
    search_fields = ("name", "api_key")
    actions = ("export",)

    def get_queryset(self, request):
        return super().get_queryset(request).annotate(load=Count("contracts"))

    @admin.display(ordering="load")
    def load(self, customer):
        return customer.load

    @admin.display(ordering="api_key")
    def masked(self, customer):
        return "****"

    @admin.action(permissions=["view"])
    def export(self, request, queryset):
        lines = (f"{each.name},{each.api_key}\n" for each in queryset)
        headers = {"Content-Disposition": 'attachment; filename="customers.csv"'}
        return StreamingHttpResponse(lines, content_type="text/csv", headers=headers)


class Size(admin.SimpleListFilter):
    title = parameter_name = "size"

    def lookups(self, request, model_admin):
        return [("big", "Over 15")]

    def queryset(self, request, queryset):
        return queryset.filter(price__gt=15) if self.value() == "big" else queryset


class NoteInline(ByTenant, admin.TabularInline):
    model = models.Note
    fields = ("text", "author")
    readonly_fields = ("author",)
    max_num = 3


class PriceForm(forms.Form):
    price = forms.IntegerField()
    reason = forms.ChoiceField(choices=[("sale", "Sale"), ("error", "Error")])


@admin.register(models.Ticket)
class TicketAdmin(ByTenant, admin.ModelAdmin):
    exclude = ("tenant", "cost", "reviewer")
    readonly_fields = ("reference",)
    list_display = ("title", "status", "price", "customer", "badge")
    list_filter = ("status", "tags", Size)
    search_fields = ("title", "tags__name")
    inlines = (NoteInline,)
    actions = ("close", "reprice", "report")

    def badge(self, ticket):
        return format_html("<b>{}</b> &amp; co", ticket.customer.pk)

    def get_search_results(self, request, queryset, term):
        found, duplicates = super().get_search_results(request, queryset, term)
        if term.isdigit():  # As Django's manual has it, from outside the queryset.
            found |= self.model.objects.filter(pk=term[:9])
        return found, duplicates

    def save_model(self, request, ticket, form, change):
        ticket.reference = ticket.reference or f"by {request.user}"
        super().save_model(request, ticket, form, change)

    def save_related(self, request, form, formsets, change):
        super().save_related(request, form, formsets, change)
        if form.instance.title == "crash":
            raise RuntimeError("after the save")

    @admin.action(permissions=["change"], description="Close %(verbose_name_plural)s")
    def close(self, request, queryset):
        self.message_user(request, f"Closed {queryset.update(status='closed')}.")

    @admin.action(permissions=["change"])
    def reprice(self, request, queryset):
        form = PriceForm(request.POST if "apply" in request.POST else None)
        if form.is_valid():
            queryset.update(price=form.cleaned_data["price"])
            return self.message_user(request, "Repriced.")
        context = {"form": form, "rows": queryset, "aside": "HIDDEN aside"}
        return TemplateResponse(request, engines["django"].from_string(PAGE), context)

    def report(self, request, queryset):
        return HttpResponse("<p>HIDDEN report</p>")


@admin.register(models.Tag)
class TagAdmin(ByTenant, admin.ModelAdmin):
    fields = ("name",)


@admin.register(models.Invoice)
class InvoiceAdmin(ByTenant, admin.ModelAdmin):
    """Its rules are in its views."""

    fields = list_display = ("number", "ticket")
    list_filter = ("number",)

    def changelist_view(self, request, extra_context=None):
        if request.user.first_name == "Intern":
            return redirect("admin:index")
        if request.user.first_name == "Clerk" and not request.GET:
            return redirect(request.path + "?number=I-2")
        return super().changelist_view(request, extra_context)

    def change_view(self, request, *args, **kwargs):
        if request.method == "POST":
            self.message_user(request, "The books are closed.", messages.ERROR)
            return redirect("admin:desk_invoice_changelist")
        return super().change_view(request, *args, **kwargs)

    def delete_view(self, request, *args, **kwargs):
        return redirect("admin:index")


@admin.register(models.Contract)
class ContractAdmin(admin.ModelAdmin):
    list_display = ("name", "customer")
    actions = ("sign",)

    def has_view_permission(self, request, obj=None):
        return request.user.has_perm("desk.view_contract", obj)

    def has_change_permission(self, request, obj=None):
        return request.user.has_perm("desk.change_contract", obj)

    def has_delete_permission(self, request, obj=None):
        return request.user.has_perm("desk.delete_contract", obj)

    def get_fields(self, request, obj=None):
        return ["name", "terms"] if obj and obj.signed else ["name", "terms", "fee"]

    def get_readonly_fields(self, request, obj=None):
        return ["terms"] if obj and obj.signed else []

    @admin.action(permissions=["change"])
    def sign(self, request, queryset):
        queryset.update(signed=True)


admin.site.register(models.Pass, list_display=["__str__", "token", "user__password"])
admin.site.register(models.Ledger)
