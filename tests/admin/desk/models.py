from datetime import UTC, datetime

from django.conf import settings
from django.db import models


def deadline():
    return datetime(2026, 12, 31, 12, tzinfo=UTC)


class Owned(models.Model):
    tenant = models.CharField(max_length=20, default="north")

    class Meta:
        abstract = True


class Region(models.Model):
    """It has no admin."""

    name = models.CharField(max_length=50)

    def __str__(self):
        return self.name


class Customer(Owned):
    name = models.CharField(max_length=50)
    email = models.EmailField(blank=True)
    region = models.ForeignKey(Region, models.PROTECT, null=True, blank=True)
    rating = models.IntegerField(default=0)  # On no page.
    api_key = models.CharField(max_length=50, blank=True)
    door = models.CharField(max_length=50, blank=True)  # Its widget conceals it.

    class Meta:
        ordering = ("rating",)

    def __str__(self):
        return f"{self.name} of {self.region}" if self.region_id else self.name


class Tag(Owned):
    name = models.CharField(max_length=50)

    def __str__(self):
        return self.name


class Ticket(Owned):
    title = models.CharField(max_length=100)
    body = models.TextField(blank=True)
    status = models.CharField(
        max_length=10, choices=[("open", "Open"), ("closed", "Closed")], default="open"
    )
    price = models.DecimalField(max_digits=8, decimal_places=2, default=0)
    cost = models.IntegerField(default=0)  # On no page.
    reference = models.CharField(max_length=20, blank=True)  # Read-only.
    urgent = models.BooleanField(default=False)
    due = models.DateTimeField(default=deadline)
    details = models.JSONField(default=dict, blank=True)
    file = models.FileField(blank=True)
    customer = models.ForeignKey(Customer, models.CASCADE, related_name="tickets")
    tags = models.ManyToManyField(Tag, blank=True, related_name="tickets")
    reviewer = models.ForeignKey(  # On no page.
        Customer, models.SET_NULL, null=True, related_name="reviewed"
    )

    def __str__(self):
        return Ticket(
            **{k: v for k, v in vars(self).items() if k[0] != "_"}
        ).title  # As Oscar does.


class Note(Owned):
    """It is only an inline."""

    ticket = models.ForeignKey(Ticket, models.CASCADE, related_name="notes")
    text = models.CharField(max_length=100)
    author = models.CharField(max_length=20, blank=True)  # Read-only.
    mood = models.CharField(max_length=20, blank=True)  # On no page.

    def __str__(self):
        return self.text


class Invoice(Owned):
    ticket = models.ForeignKey(Ticket, models.PROTECT, related_name="invoices")
    number = models.CharField(max_length=20)

    def __str__(self):
        return self.number


class Contract(models.Model):
    """Its permissions are per object, and so are its fields."""

    name = models.CharField(max_length=50)
    terms = models.CharField(max_length=50)
    fee = models.IntegerField(default=0)
    signed = models.BooleanField(default=False)
    customer = models.ForeignKey(Customer, models.CASCADE, null=True, related_name="contracts")

    def __str__(self):
        return self.name


class Pass(models.Model):
    token = models.CharField(max_length=50)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)

    def __str__(self):
        return self.token


class Ledger(models.Model):
    """Its primary key is a secret."""

    key = models.CharField(max_length=50, primary_key=True)
