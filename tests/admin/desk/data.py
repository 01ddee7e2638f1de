"""Ann works for the tenant "north". All that she must never learn has HIDDEN in it."""

from datetime import UTC, datetime

from django.contrib.auth.models import Group, Permission, User
from django.core.management.color import no_style
from django.db import connection
from guardian.shortcuts import assign_perm

from tests.admin.desk.models import Contract, Customer, Invoice, Note, Pass, Region, Tag, Ticket

DUE = datetime(2026, 3, 1, 9, 30, 15, 123456, UTC)
KEY = "HIDDEN-key-0123456789"


def staff(name, *permissions, **fields):
    user = User.objects.create_user(name, **{"is_staff": True, "last_name": "north"} | fields)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    return user


def seed():
    ann = staff("ann", password="pw")
    ann.user_permissions.set(Permission.objects.filter(content_type__app_label="desk"))
    staff("root", password="pw", is_superuser=True)
    ann.groups.add(Group.objects.create(name="agents"))
    Pass.objects.create(user=ann, token="HIDDEN-token-0123456789")
    coast = Region.objects.create(name="Coast")
    own = {"api_key": KEY, "door": "HIDDEN door"}
    Customer.objects.create(id=1, name="Acme", email="a@acme.test", region=coast, rating=9, **own)
    Customer.objects.create(id=2, name="Bolt", rating=1)
    Customer.objects.create(id=3, name="HIDDEN customer", tenant="south")
    Tag.objects.create(id=1, name="bug")
    Tag.objects.create(id=2, name="bulk")
    Tag.objects.create(id=3, name="HIDDEN tag", tenant="south")
    ticket(1, "Printer", 1, 10, [1, 2, 3], body=" Jammed.\n" * 50, details={"floor": 2})
    ticket(2, "Screen", 2, 20, [1], status="closed", urgent=True)
    ticket(3, "Moved", 3, 30, [3], due=DUE.replace(month=4))  # Its customer is the other tenant's.
    ticket(4, "HIDDEN ticket", 1, 1000, [1], tenant="south")
    Note.objects.create(id=1, ticket_id=1, text="Called", author="bob", mood="HIDDEN mood")
    Note.objects.create(id=2, ticket_id=1, text="HIDDEN note", tenant="south")
    Invoice.objects.create(id=1, ticket_id=2, number="I-1")
    Invoice.objects.create(id=2, ticket_id=2, number="I-2")
    Invoice.objects.create(id=3, ticket_id=2, number="HIDDEN invoice", tenant="south")
    mine = Contract.objects.create(id=1, name="Draft", terms="Net 30", fee=5, customer_id=2)
    signed = Contract.objects.create(id=2, name="Signed", terms="Net 60", fee=77, signed=True)
    Contract.objects.create(id=3, name="Closed", terms="HIDDEN terms", fee=78)
    for verb in ("view", "change"):
        for contract in (mine, signed):
            assign_perm(f"desk.{verb}_contract", ann, contract)
    numbered = [Customer, Tag, Ticket, Note, Invoice, Contract]
    for statement in connection.ops.sequence_reset_sql(no_style(), numbered):
        connection.cursor().execute(statement)


def ticket(id, title, customer, price, tags, **fields):
    fields = {"due": DUE, "reference": f"R{id}", "cost": 70 + id, "reviewer_id": 2} | fields
    row = Ticket.objects.create(id=id, title=title, customer_id=customer, price=price, **fields)
    row.tags.set(tags)
