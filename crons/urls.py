from django.urls import path

from crons import views

urlpatterns = [
    path("threads/<thread_id>/runs/crons", views.Crons.as_view()),
    path("runs/crons", views.Crons.as_view()),
    path("runs/crons/search", views.Search.as_view()),
    path("runs/crons/count", views.Count.as_view()),
    path("runs/crons/<cron_id>", views.One.as_view()),
]
