"""Fill an empty database with products, two accounts and an order."""

from django.contrib.auth.models import Permission, User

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
    apps = ["shop", "mcp_asgi_django"]  # The second has everyone's connections and activity.
    staff.user_permissions.set(Permission.objects.filter(content_type__app_label__in=apps))
    Product.objects.get(sku="notebook").sell(customer, 2)
