from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import ValidationError
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from examples.shop.models import Product


@login_not_required
def catalog(request):
    endpoint = request.build_absolute_uri(reverse("mcp"))
    context = {"products": Product.objects.all(), "endpoint": endpoint}
    return render(request, "shop/catalog.html", context)


def orders(request):
    context = {"orders": request.user.orders.select_related("product")}
    return render(request, "shop/orders.html", context)


@require_POST
def buy(request, sku):
    try:
        get_object_or_404(Product, sku=sku).sell(request.user, 1)
    except ValidationError as error:
        messages.error(request, error.message)
    return redirect("orders")
