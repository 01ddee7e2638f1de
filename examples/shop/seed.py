"""Fill an empty database with products, two accounts and an order."""

import secrets
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import Permission, User
from django.utils import timezone
from oauth2_provider.models import AccessToken, Application, set_token_value

from examples.shop.models import Product

PRODUCTS = [
    ("notebook", "Dotted notebook", "12.00", 40),
    ("pen", "Fountain pen", "34.50", 8),
    ("ink", "Blue-black ink", "7.90", 25),
    ("lamp", "Desk lamp", "59.00", 0),
]


def seed(password):
    for sku, name, price, stock in PRODUCTS:
        Product.objects.create(sku=sku, name=name, price=price, stock=stock)
    customer = User.objects.create_user("customer", password=password)
    staff = User.objects.create_user("staff", password=password, is_staff=True)
    staff.user_permissions.set(Permission.objects.filter(content_type__app_label="shop"))
    Product.objects.get(sku="notebook").sell(customer, 2)


def issue_token(username):
    """Return an access token such as a client gets from the consent page, good for a day."""
    application, _ = Application.objects.get_or_create(
        name="Demo configuration",
        client_type=Application.CLIENT_PUBLIC,
        authorization_grant_type=Application.GRANT_AUTHORIZATION_CODE,
    )
    token = AccessToken(
        user=User.objects.get(username=username),
        application=application,
        scope="shop:read shop:write",
        resource=[f"{settings.SITE_URL}/mcp"],
        expires=timezone.now() + timedelta(days=1),
    )
    set_token_value(token, text := secrets.token_urlsafe(32))
    token.save()
    return text
