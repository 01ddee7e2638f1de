"""All that the shop offers over MCP."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated

from django.contrib import admin
from django.contrib.auth.decorators import permission_required
from django.db import transaction
from django.db.models.signals import post_save
from django.dispatch import receiver
from django.shortcuts import get_object_or_404
from pydantic import BaseModel, Field

from examples.shop import models, order_table
from mcp_asgi import Ask, Confirm, Context, Server, ToolError
from mcp_asgi_django import expose_admin

mcp = Server(
    "shop",
    title="Example Shop",
    instructions="A stationery shop. Find a product's SKU before you order it.",
)
mcp.include(order_table.mcp)


# A result is read through its declared type, so only these fields of a row ever leave.
class Product(BaseModel):
    sku: str
    name: str
    price: Decimal = Field(description="In euros.")
    stock: int


class Order(BaseModel):
    id: int
    product: Product
    quantity: int
    total: Decimal = Field(description="In euros.")
    placed: datetime
    refunded: bool


class Account(BaseModel):
    username: str
    orders: list[Order]


@mcp.tool(read_only=True)
def find_products(name: str = "") -> list[Product]:
    """List up to 50 products.

    Args:
        name: Part of a product's name. Leave it out to see everything.
    """
    return models.Product.objects.filter(name__icontains=name)[:50]


@mcp.tool(read_only=True)
def my_account(request) -> Account:
    """Show who is logged in, and their last 20 orders."""
    orders = request.user.orders.select_related("product")[:20]
    return {"username": request.user.username, "orders": orders}


@mcp.tool(destructive=False)
def place_order(
    request,
    sku: str,
    quantity: Annotated[int, Field(ge=1, le=100)],
    confirm: Annotated[Confirm, Ask("Order {quantity} of {sku}?")],
) -> Order:
    """Buy a product. The user is asked to confirm."""
    if not confirm.yes:
        raise ToolError("The user said no. Nothing was ordered.")
    return get_object_or_404(models.Product, sku=sku).sell(request.user, quantity)


@mcp.tool(guards=[permission_required("shop.refund_order")])
def refund_order(order_id: int) -> Order:
    """Refund any customer's order, and put its goods back in stock."""
    order = get_object_or_404(models.Order, pk=order_id)
    order.refund()
    return order


@mcp.tool(guards=[permission_required("shop.change_product")])
def receive_delivery(
    counts: Annotated[dict[str, Annotated[int, Field(ge=1, le=10_000)]], Field(max_length=100)],
    ctx: Context,
) -> list[Product]:
    """Add a delivery to the stock. If any line is wrong, none is booked.

    Args:
        counts: How many have come of each SKU.
    """
    products = []
    for sku, count in counts.items():
        products.append(get_object_or_404(models.Product, sku=sku))
        products[-1].add_stock(count)
        ctx.progress(len(products), len(counts), products[-1].name)
    return products


# Staff can search, edit and run actions as they can in the admin. Nobody else sees these tools.
expose_admin(mcp, admin.site, write=[models.Product, models.Order])


@mcp.resource("shop://products/{sku}")
def product(sku: str) -> Product:
    """A product's price and stock. Subscribe to hear when they change."""
    return get_object_or_404(models.Product, sku=sku)


@receiver(post_save, sender=models.Product)
def announce(instance, **kwargs):
    transaction.on_commit(lambda: mcp.notify_resource_updated(f"shop://products/{instance.sku}"))


@mcp.completion("shop://products/{sku}", "sku")
def skus(value: str) -> list[str]:
    return list(models.Product.objects.filter(sku__startswith=value).values_list("sku", flat=True))


@mcp.prompt
def gift_ideas(budget: int) -> str:
    """Choose a gift from what is in stock.

    Args:
        budget: The most to spend, in euros.
    """
    products = models.Product.objects.filter(stock__gt=0, price__lte=budget)[:50]
    lines = [f"- {each.name} ({each.sku}), €{each.price}" for each in products]
    return "\n".join([f"Suggest a gift for up to €{budget} from this list:", *lines])
